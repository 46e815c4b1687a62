#include "socket_backend.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

namespace {

template <class Result>
Result checked(Result result, const char* action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
  return result;
}

class Socket {
 public:
  explicit Socket(int number = -1) : number_(number) {}
  Socket(Socket&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Socket() {
    if (number_ >= 0) ::close(number_);
  }
  static Socket open() {
    return Socket(checked(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  }
  operator int() const { return number_; }

 private:
  int number_;
};

/// Listens under a name that the kernel picks, and returns that address.
std::string listen_anywhere(const Socket& listener) {
  sockaddr_un address{AF_UNIX, {}};
  socklen_t length = sizeof address;
  checked(::bind(listener, reinterpret_cast<sockaddr*>(&address), sizeof(sa_family_t)), "bind");
  checked(::listen(listener, SOMAXCONN), "listen");
  checked(::getsockname(listener, reinterpret_cast<sockaddr*>(&address), &length), "getsockname");
  return {reinterpret_cast<const char*>(&address), length};
}

bool is_same_user(const Socket& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  checked(::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length), "getsockopt");
  return peer.uid == ::geteuid();
}

class SocketBackend : public tutti::Backend {
 public:
  explicit SocketBackend(const tutti::BackendContext& context) : sockets_(kLanes * context.size) {
    const Socket listener = Socket::open();
    const std::vector<std::string> addresses = context.all_gather(listen_anywhere(listener));
    for (int index = 0; index < kLanes * context.rank; ++index) {
      const std::string& address = addresses[index / kLanes];
      const int own_index = kLanes * context.rank + index % kLanes;
      sockets_[index] = Socket::open();
      checked(::connect(sockets_[index], reinterpret_cast<const sockaddr*>(address.data()),
                        address.size()),
              "connect");
      checked(::send(sockets_[index], &own_index, sizeof own_index, MSG_NOSIGNAL), "send");
    }
    // Tutti does the waiting, under its deadline. After it, no accept can block.
    context.all_gather("connected");
    for (int left = kLanes * (context.size - 1 - context.rank); left > 0;) {
      Socket socket(checked(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC), "accept"));
      int index = -1;
      if (!is_same_user(socket) || ::recv(socket, &index, sizeof index, MSG_DONTWAIT) < 0) continue;
      sockets_.at(index) = std::move(socket);
      --left;
    }
  }

  std::string name() const override { return "socket"; }

  std::size_t send(int peer, tutti::Lane lane, std::span<const std::byte> bytes) override {
    const int socket = socket_to(peer, lane);
    return moved(::send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL), socket,
                 POLLOUT);
  }

  std::size_t receive(int peer, tutti::Lane lane, std::span<std::byte> bytes) override {
    const int socket = socket_to(peer, lane);
    return moved(::recv(socket, bytes.data(), bytes.size(), MSG_DONTWAIT), socket, POLLIN);
  }

  void wait(std::chrono::nanoseconds limit) override {
    const timespec timeout{limit.count() / 1000000000, limit.count() % 1000000000};
    ::ppoll(stalled_.data(), stalled_.size(), &timeout, nullptr);
    stalled_.clear();
  }

 private:
  static constexpr int kLanes = 2;

  int socket_to(int peer, tutti::Lane lane) const {
    return sockets_[kLanes * peer + static_cast<int>(lane)];
  }

  /// A closed socket just moves no more bytes: Tutti finds out who was lost, and why.
  std::size_t moved(ssize_t result, int socket, short event) {
    if (result >= 0) return result;
    const auto is_same = [&](const pollfd& entry) {
      return entry.fd == socket && entry.events == event;
    };
    if (errno == EAGAIN && std::none_of(stalled_.begin(), stalled_.end(), is_same)) {
      stalled_.push_back({socket, event, 0});
    }
    return 0;
  }

  std::vector<Socket> sockets_;
  std::vector<pollfd> stalled_;
};

}  // namespace

std::unique_ptr<tutti::Backend> make_socket_backend(const tutti::BackendContext& context) {
  return std::make_unique<SocketBackend>(context);
}
