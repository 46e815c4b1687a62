#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <string_view>

#include "core/base/link.h"

namespace tutti::test {

/// A connection whose peer has sent `bytes` and will say no more, but still listens.
struct FedSocket {
  explicit FedSocket(std::string_view bytes) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) != 0) std::abort();
    own = detail::Link(detail::Descriptor(ends[0]));
    peer = detail::Descriptor(ends[1]);
    send(peer.get(), bytes.data(), bytes.size(), 0);
    shutdown(peer.get(), SHUT_WR);
  }

  detail::Link own;
  detail::Descriptor peer;
};

}  // namespace tutti::test
