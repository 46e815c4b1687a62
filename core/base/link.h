#pragma once

#include <poll.h>

#include <cstddef>
#include <optional>
#include <span>

#include "core/base/descriptor.h"

namespace tutti::detail {

/// A connection to one peer, over a stream socket. Whatever Tutti sends or receives on a socket
/// passes through here: the handshake, the bootstrap, control messages and data.
///
/// No method blocks or raises SIGPIPE. One thread may send while another receives.
class Link {
 public:
  Link() = default;
  explicit Link(Descriptor socket) : socket_(std::move(socket)) {}

  explicit operator bool() const { return static_cast<bool>(socket_); }

  /// These move as many of `bytes`, which are not empty, as they can now. They return how many,
  /// perhaps 0, or nothing once the connection has ended.
  std::optional<std::size_t> send(std::span<const std::byte> bytes) const;
  std::optional<std::size_t> receive(std::span<std::byte> bytes) const;

  /// On a Unix socket, hands the peer an open file. If that fails, the peer receives an empty one.
  void send_file(const Descriptor& file) const;
  Descriptor receive_file() const;

  /// Whether the peer has closed its end, although bytes may be left to receive.
  bool has_hung_up() const;
  /// How many of the bytes sent the peer's host has yet to confirm. They are lost if this host's
  /// network goes away. None on a Unix socket, or once the peer has closed its end.
  std::size_t unacknowledged() const;
  /// Confirms what has arrived at once, where TCP would wait some 40 ms for a reply to go with it.
  void acknowledge() const;
  /// An entry for `poll`, which passes over that of an empty link.
  pollfd watch(short events) const { return {socket_.get(), events, 0}; }
  /// For asking about its addresses.
  const Descriptor& socket() const { return socket_; }

 private:
  Descriptor socket_;
};

}  // namespace tutti::detail
