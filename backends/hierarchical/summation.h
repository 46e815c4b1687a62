#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/transport/call.h"
#include "core/transport/hosts.h"
#include "core/transport/slices.h"

namespace tutti::detail {

/// Cuts a reduction into the partial results that hosts send, and joins them again.
///
/// Where the order is free, a host sends one. To keep the order of summation, it sends one for each
/// largest subtree of the summation tree that lies on it: ranks 3 to 7 of 8 send 3 and 4-7.
///
/// A host's *message* for some bytes of the input holds its partial results for them, end to end.
class Summation {
 public:
  Summation(const Hosts& hosts, const Call& call, bool reproducible);

  /// How many times longer a host's message is than the input that it stands for.
  std::size_t growth(int host) const { return growths_[host]; }

  /// Writes the part of `host`'s message for `bytes` of input that stands for a `piece` of those.
  /// `inputs` holds that piece as each of the host's ranks has it.
  void start(int host, std::span<const std::byte* const> inputs, Extent piece, std::size_t bytes,
             std::byte* message) const;
  /// Computes `bytes` of the result from each host's message.
  void finish(std::span<const std::byte* const> messages, std::size_t bytes, std::byte* result);

 private:
  struct Subtree {
    int host = 0;
    /// Among the ranks of that host.
    Extent ranks;
    /// Its start in the host's message, as a multiple of the input's length.
    std::size_t position = 0;
  };

  void add_subtrees(const Hosts& hosts, int first, int count);
  void add(int host, Extent ranks, std::size_t leaves);

  Reduction reduction_;
  /// Each host divides its own sum and rounds it, so that the partial results cannot overflow.
  bool is_lossy_;
  std::vector<Subtree> subtrees_;
  std::vector<Partial> partials_;
  std::vector<std::size_t> growths_;
};

}  // namespace tutti::detail
