// Listening only on ports that a firewall lets through.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "backends/net/address.h"
#include "core/base/descriptor.h"

namespace tutti::detail {

/// By default it holds only port 0, which lets the system choose.
struct PortRange {
  int first = 0;
  int last = 0;

  /// Nothing unless `text` is "FIRST-LAST".
  static std::optional<PortRange> parse(std::string_view text);

  bool is_any() const { return first == 0; }
  int size() const { return last - first + 1; }
  /// Counts on from the first port after the last.
  int at(std::uint64_t index) const { return first + static_cast<int>(index % size()); }
};

/// Empty if the address is taken. Throws on any other failure.
Descriptor listen_unless_taken(const Address& address);

/// Listens at `host` on a free port of the range, or throws. Ranks begin their search apart.
Descriptor listen_in_range(const Address& host, PortRange ports, int rank);

}  // namespace tutti::detail
