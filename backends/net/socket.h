// Sockets during set-up: every wait has a deadline, and no write raises SIGPIPE.
#pragma once

#include <poll.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "backends/net/address.h"
#include "core/base/descriptor.h"
#include "core/base/stopwatch.h"

namespace tutti::detail {

/// Bounds a wait. Time in which this process was suspended does not count.
class TUTTI_INTERNAL Deadline {
 public:
  /// `check` is called several times a second, and throws to give up early.
  explicit Deadline(Seconds limit, std::function<void()> check = {})
      : limit_(limit), check_(std::move(check)) {}

  Seconds limit() const { return limit_; }
  bool has_expired() { return clock_.elapsed() > limit_; }
  /// For one step, which may take `limit` at most.
  Deadline at_most(Seconds limit) {
    return Deadline(std::min(limit, limit_ - clock_.elapsed()), check_);
  }

  /// True once one of the events has happened, false once the time is up.
  bool await(std::span<pollfd> watched);
  bool await(int socket, short events);
  /// Sleeps before another try, a little longer each time.
  void pause();

 private:
  Seconds limit_;
  std::function<void()> check_;
  Stopwatch clock_;
  int pauses_ = 0;
};

/// Empty, with `errno` set, if the address cannot be had. All these sockets are non-blocking.
TUTTI_INTERNAL Descriptor listen_on(const Address& address);
/// Empty if nobody is waiting.
Descriptor accept_from(int listener);
/// Empty if nobody listens there, or the time is up.
TUTTI_INTERNAL Descriptor connect_to(const Address& address, Deadline& deadline);

/// These give up, returning false or nothing, if the connection ends or the time is up.
TUTTI_INTERNAL bool send_all(int socket, std::string_view bytes, Deadline& deadline);
TUTTI_INTERNAL std::optional<std::string> receive_exactly(int socket, std::size_t size,
                                                          Deadline& deadline);
/// What `pack(text)` made. It gives up on a text longer than `longest`.
TUTTI_INTERNAL std::optional<std::string> receive_text(int socket, std::size_t longest,
                                                       Deadline& deadline);

}  // namespace tutti::detail
