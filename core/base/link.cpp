#include "core/base/link.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include <fmt/core.h>

namespace tutti::detail {
namespace {

std::optional<std::size_t> bytes_moved(ssize_t result) {
  if (result > 0) return result;
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  return std::nullopt;
}

/// A one-byte message with room for a descriptor.
struct FileMessage {
  FileMessage() {
    message.msg_iov = &content;
    message.msg_iovlen = 1;
    message.msg_control = control;
    message.msg_controllen = sizeof control;
  }

  char byte = 0;
  iovec content{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr message{};
};

}  // namespace

TlsSession& Link::encrypt(TlsSession::Role role, std::string key) {
  tls_ = std::make_unique<TlsSession>(socket_.get(), role, std::move(key));
  return *tls_;
}

std::optional<std::size_t> Link::send(std::span<const std::byte> bytes) const {
  if (tls_) return tls_->send(bytes);
  return bytes_moved(
      ::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL));
}

std::optional<std::size_t> Link::receive(std::span<std::byte> bytes) const {
  if (tls_) return tls_->receive(bytes);
  return bytes_moved(::recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT));
}

std::optional<std::size_t> Link::peek(std::span<std::byte> bytes) const {
  return bytes_moved(::recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_PEEK));
}

std::optional<std::string> Link::tampering() const {
  if (!tls_ || tls_->fault() == TlsSession::Fault::None) return std::nullopt;
  return fmt::format(
      "failed TLS's integrity check ({}): bytes were altered on their way. Look for a faulty "
      "device, a proxy or an intruder on the network.",
      tls_->reason());
}

void Link::send_file(const Descriptor& file) const {
  const int number = file.get();
  FileMessage outgoing;
  cmsghdr* header = CMSG_FIRSTHDR(&outgoing.message);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(sizeof number);
  std::memcpy(CMSG_DATA(header), &number, sizeof number);
  ::sendmsg(socket_.get(), &outgoing.message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

Descriptor Link::receive_file() const {
  FileMessage incoming;
  if (::recvmsg(socket_.get(), &incoming.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != 1) return {};
  const cmsghdr* header = CMSG_FIRSTHDR(&incoming.message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) return {};
  int number = -1;
  std::memcpy(&number, CMSG_DATA(header), sizeof number);
  return Descriptor(number);
}

bool Link::has_hung_up() const {
  pollfd watched = watch(POLLRDHUP);
  return ::poll(&watched, 1, 0) > 0;
}

std::size_t Link::unacknowledged() const {
  tcp_info info{};
  socklen_t size = sizeof info;
  int bytes = 0;
  const bool is_open = getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
                       info.tcpi_state == TCP_ESTABLISHED;
  return is_open && ioctl(socket_.get(), SIOCOUTQ, &bytes) == 0 ? bytes : 0;
}

void Link::acknowledge() const {
  const int yes = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_QUICKACK, &yes, sizeof yes);
}

}  // namespace tutti::detail
