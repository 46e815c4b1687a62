#include "backends/net/ports.h"

#include <cerrno>
#include <charconv>

#include "backends/net/socket.h"
#include "core/base/fail.h"
#include "core/control/ring.h"

namespace tutti::detail {
namespace {

/// Small jobs hold their ports only while they start.
constexpr Seconds kTimeToFreeAPort(3);

/// 0 if `text` is no port.
int parse_port(std::string_view text) {
  std::uint16_t port = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), port).ptr;
  return end == text.data() + text.size() ? port : 0;
}

}  // namespace

std::optional<PortRange> PortRange::parse(std::string_view text) {
  const std::size_t dash = text.find('-');
  if (dash == text.npos) return std::nullopt;
  const PortRange range{parse_port(text.substr(0, dash)), parse_port(text.substr(dash + 1))};
  return range.first > 0 && range.first <= range.last ? std::optional(range) : std::nullopt;
}

Descriptor listen_unless_taken(const Address& address) {
  Descriptor listener = listen_on(address);
  if (!listener && errno != EADDRINUSE)
    fail_errno("listen on " + address.text(), ErrorKind::Startup);
  return listener;
}

Descriptor listen_in_range(const Address& host, PortRange ports, int rank) {
  for (Deadline deadline(kTimeToFreeAPort); !deadline.has_expired(); deadline.pause()) {
    for (int index = 0; index < ports.size(); ++index) {
      if (Descriptor listener = listen_unless_taken(host.with_port(ports.at(rank + index))))
        return listener;
    }
  }
  if (ports.is_any())
    fail(ErrorKind::Startup, "rank {} cannot listen: its host has no free port.", rank);
  fail(
      ErrorKind::Startup,
      "rank {} cannot listen: the ports {}-{} are all taken. Give TUTTI_PORTS a free port for each "
      "rank of a host. Count those of other jobs there: one of over {} ranks keeps its ports.",
      rank, ports.first, ports.last, Ring::kLargestComplete);
}

}  // namespace tutti::detail
