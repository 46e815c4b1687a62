#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/link.h"
#include "core/base/wire.h"

namespace tutti::detail {

/// A link that carries whole frames, and queues what the socket does not take yet.
///
/// One thread may receive while another sends.
class ControlLink {
 public:
  /// The longest frame that can be posted without memory, once in the link's life.
  static constexpr std::size_t kReserveBytes = 256;

  explicit ControlLink(Link link);

  /// These only queue the frame.
  void post(std::string_view frame);
  void post_from_reserve(std::string_view frame) noexcept;
  /// Sends what the socket takes.
  void flush() noexcept;
  bool has_unsent() const { return !unsent_.empty(); }
  /// Whether a frame has yet to reach the peer's host.
  bool has_undelivered() const { return has_unsent() || link_.unacknowledged() > 0; }

  pollfd watch() const { return link_.watch(has_unsent() ? POLLIN | POLLOUT : POLLIN); }
  /// Takes some of what has arrived. Returns how many bytes, or nothing once the link has ended.
  std::optional<std::size_t> receive();
  /// Valid until the next `receive`. Throws if the peer's bytes are no frame.
  std::optional<std::string_view> next_frame() { return received_.next(); }
  std::optional<std::string> tampering() const { return link_.tampering(); }

 private:
  Link link_;
  std::string unsent_;
  FrameBuffer received_;
};

}  // namespace tutti::detail
