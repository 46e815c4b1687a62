// Refusing work that cannot fit, before the kernel kills the process for trying.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/base/internal.h"

namespace tutti::detail {

/// A ceiling, swap included: what stays below it may still not fit, but nothing above it can.
struct MemoryLimit {
  std::uint64_t bytes = 0;
  /// What sets it, to stand before "allows": "this machine", "`ulimit -v`", ...
  std::string_view source;
};

/// The lowest of the machine's, the cgroup's and `ulimit`'s, for each of `processes` that share the
/// first two. It reads files, so keep it off hot paths.
TUTTI_INTERNAL MemoryLimit memory_limit(int processes = 1);

/// Throws `Unavailable` if `bytes` in each of `processes` exceed that limit: "<what> needs 3.0 GiB
/// of memory, but <source> allows 2.0 GiB. <remedy>". As a double, a product of sizes cannot wrap.
TUTTI_INTERNAL void require_memory(double bytes, std::string_view what, std::string_view remedy,
                                   int processes = 1);

}  // namespace tutti::detail
