#include "backends/net/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <cerrno>

#include "backends/net/open_files.h"
#include "core/base/fail.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

Descriptor open_socket(int family) {
  Descriptor opened(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!opened && errno != EAFNOSUPPORT) fail_errno("open a socket");
  keep_room_above(opened);
  if (opened && family != AF_UNIX) {
    set_option(opened.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(opened.get(), IPPROTO_TCP, TCP_NODELAY, 1);  // Accepted sockets inherit it.
  }
  return opened;
}

/// Unix sockets carry shared memory, and their names are open to every user of the machine.
bool is_another_user(int socket) {
  if (Address::local_end(socket).family() != AF_UNIX) return false;
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid();
}

/// Calls `move` on what is left of `bytes` until nothing is.
template <class Byte, class Move>
bool move_all(std::span<Byte> bytes, Move move, pollfd readiness, Deadline& deadline) {
  while (!bytes.empty()) {
    const std::optional<std::size_t> moved = move(bytes);
    if (!moved || (*moved == 0 && !deadline.await(readiness))) return false;
    bytes = bytes.subspan(*moved);
  }
  return true;
}

}  // namespace

Descriptor listen_on(const Address& address) {
  Descriptor listener = open_socket(address.family());
  if (!listener) return {};
  if (address.family() == AF_INET6) set_option(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(listener.get(), address.get(), address.size()) == 0 &&
      listen(listener.get(), SOMAXCONN) == 0) {
    return listener;
  }
  const int cause = errno;
  listener = {};
  errno = cause;
  return {};
}

Link accept_from(int listener) {
  Descriptor accepted(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!accepted && (errno == EMFILE || errno == ENFILE)) fail_errno("accept a connection");
  if (accepted && is_another_user(accepted.get())) return {};
  keep_room_above(accepted);
  return Link(std::move(accepted));
}

Link connect_to(const Address& address, Deadline& deadline) {
  Descriptor opened = begin_connecting(address);
  if (!opened || !deadline.await({opened.get(), POLLOUT, 0})) return {};
  return finish_connecting(std::move(opened), address);
}

Descriptor begin_connecting(const Address& address) {
  Descriptor opened = open_socket(address.family());
  const bool is_under_way = opened && (connect(opened.get(), address.get(), address.size()) == 0 ||
                                       errno == EINPROGRESS || errno == EINTR);
  return is_under_way ? std::move(opened) : Descriptor();
}

Link finish_connecting(Descriptor opened, const Address& address) {
  const int socket = opened.get();
  int error = 0;
  socklen_t size = sizeof error;
  if (getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size) != 0) return {};
  errno = error;
  if (error != 0) return {};
  // With nobody listening on a local port, TCP may pick that very port and connect to itself.
  const bool is_own_echo = Address::local_end(socket).text() == address.text();
  if (is_own_echo || is_another_user(socket)) return {};
  return Link(std::move(opened));
}

bool send_all(const Link& link, std::string_view bytes, Deadline& deadline) {
  const auto send = [&](auto rest) { return link.send(rest); };
  return move_all(std::as_bytes(std::span(bytes)), send, link.watch(POLLOUT), deadline);
}

std::optional<std::string> receive_exactly(const Link& link, std::size_t size, Deadline& deadline) {
  std::string bytes(size, '\0');
  const auto receive = [&](auto rest) { return link.receive(rest); };
  if (!move_all(std::as_writable_bytes(std::span(bytes)), receive, link.watch(POLLIN), deadline)) {
    return std::nullopt;
  }
  return bytes;
}

std::optional<std::string> receive_text(const Link& link, std::size_t longest, Deadline& deadline) {
  const std::optional<std::string> prefix = receive_exactly(link, sizeof(std::uint64_t), deadline);
  if (!prefix) return std::nullopt;
  const auto size = unpack<std::uint64_t>(*prefix);
  return size > longest ? std::nullopt : receive_exactly(link, size, deadline);
}

void set_low_water_mark(const Link& link, int bytes) {
  set_option(link.socket().get(), SOL_SOCKET, SO_RCVLOWAT, bytes);
}

}  // namespace tutti::detail
