// Opening links, and using them during set-up, when every wait has a deadline.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "backends/net/address.h"
#include "backends/net/deadline.h"
#include "core/base/link.h"

namespace tutti::detail {

/// Empty, with `errno` set, if the address cannot be had. All these sockets are non-blocking.
Descriptor listen_on(const Address& address);
/// Empty if nobody is waiting.
Link accept_from(int listener);
/// Empty if nobody listens there, or the time is up.
Link connect_to(const Address& address, Deadline& deadline);
/// Its two halves, for a caller that does the waiting: finish once the socket can be written to.
/// If the host refuses the call, `errno` is ECONNREFUSED.
Descriptor begin_connecting(const Address& address);
Link finish_connecting(Descriptor opened, const Address& address);

/// These give up, returning false or nothing, if the connection ends or the time is up.
bool send_all(const Link& link, std::string_view bytes, Deadline& deadline);
std::optional<std::string> receive_exactly(const Link& link, std::size_t size, Deadline& deadline);
/// What `pack(text)` made. It gives up on a text longer than `longest`.
std::optional<std::string> receive_text(const Link& link, std::size_t longest, Deadline& deadline);

/// From here on, `poll` shows the link as readable only once `bytes` have arrived, its buffer is
/// nearly full or it has ended. `receive` still gives whatever is there.
void set_low_water_mark(const Link& link, int bytes);

}  // namespace tutti::detail
