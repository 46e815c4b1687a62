#include "backends/net/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <thread>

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

bool can_go_on(ssize_t moved, int socket, short event, Deadline& deadline) {
  if (moved >= 0) return moved > 0;
  return (errno == EAGAIN || errno == EINTR) && deadline.await(socket, event);
}

}  // namespace

bool Deadline::await(std::span<pollfd> watched) {
  while (poll(watched.data(), watched.size(), 50) <= 0) {
    if (check_) check_();
    if (has_expired()) return false;
  }
  return true;
}

bool Deadline::await(int socket, short events) {
  pollfd watched{socket, events, 0};
  return await({&watched, 1});
}

void Deadline::pause() {
  if (check_) check_();
  pauses_ = std::min(pauses_ + 1, 200);
  std::this_thread::sleep_for(std::chrono::microseconds(250 * pauses_));
}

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

Descriptor accept_from(int listener) {
  Descriptor accepted(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!accepted && (errno == EMFILE || errno == ENFILE)) fail_errno("accept a connection");
  if (accepted && is_another_user(accepted.get())) return {};
  return accepted;
}

Descriptor connect_to(const Address& address, Deadline& deadline) {
  Descriptor opened = open_socket(address.family());
  if (!opened) return {};
  const int socket = opened.get();
  if (connect(socket, address.get(), address.size()) != 0) {
    int error = 0;
    socklen_t size = sizeof error;
    if ((errno != EINPROGRESS && errno != EINTR) || !deadline.await(socket, POLLOUT) ||
        getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size) != 0 || error != 0) {
      return {};
    }
  }
  // With nobody listening on a local port, TCP may pick that very port and connect to itself.
  const bool is_own_echo = Address::local_end(socket).text() == address.text();
  if (is_own_echo || is_another_user(socket)) return {};
  return opened;
}

bool send_all(int socket, std::string_view bytes, Deadline& deadline) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (!can_go_on(sent, socket, POLLOUT, deadline)) return false;
    bytes.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return true;
}

std::optional<std::string> receive_exactly(int socket, std::size_t size, Deadline& deadline) {
  std::string bytes(size, '\0');
  for (std::size_t filled = 0; filled < size;) {
    const ssize_t received = recv(socket, bytes.data() + filled, size - filled, MSG_DONTWAIT);
    if (!can_go_on(received, socket, POLLIN, deadline)) return std::nullopt;
    filled += std::max<ssize_t>(received, 0);
  }
  return bytes;
}

std::optional<std::string> receive_text(int socket, std::size_t longest, Deadline& deadline) {
  const std::optional<std::string> prefix =
      receive_exactly(socket, sizeof(std::uint64_t), deadline);
  if (!prefix) return std::nullopt;
  const auto size = unpack<std::uint64_t>(*prefix);
  return size > longest ? std::nullopt : receive_exactly(socket, size, deadline);
}

}  // namespace tutti::detail
