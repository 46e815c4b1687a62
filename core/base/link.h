#pragma once

#include <poll.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/base/descriptor.h"
#include "core/base/tls.h"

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

  /// From here on, everything goes under TLS. The session is for advancing its handshake.
  TlsSession& encrypt(TlsSession::Role role, std::string key);
  /// Null unless the link is encrypted.
  TlsSession* tls() const { return tls_.get(); }

  /// These move as many of `bytes`, which are not empty, as they can now. They return how many,
  /// perhaps 0, or nothing once the connection has ended.
  ///
  /// The kernel has the bytes that `send` took. The next call must begin with those that it left,
  /// at any address, since some may be encrypted already.
  std::optional<std::size_t> send(std::span<const std::byte> bytes) const;
  /// `poll` does not show the rest of a TLS record that did not fit. So give it room for
  /// `kTlsRecordBytes`, or wait only after it has returned 0.
  std::optional<std::size_t> receive(std::span<std::byte> bytes) const;
  /// Before any encryption: the same, but the bytes stay to be received.
  std::optional<std::size_t> peek(std::span<std::byte> bytes) const;
  /// If the connection has ended because TLS found bytes altered, a text that says so and what to
  /// do. It completes the sentence "the connection to rank 3 ...".
  std::optional<std::string> tampering() const;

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
  std::unique_ptr<TlsSession> tls_;
};

}  // namespace tutti::detail
