#include "backends/net/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <memory>

#include "core/base/descriptor.h"
#include "core/base/fail.h"
#include "core/base/log.h"

namespace tutti::detail {
namespace {

constexpr std::size_t kUnixNameOffset = offsetof(sockaddr_un, sun_path) + 1;
/// A Kubernetes node may have an address for each Service.
constexpr std::size_t kMostFallbacks = 16;

const sockaddr_in& as_ipv4(const sockaddr* address) {
  return *reinterpret_cast<const sockaddr_in*>(address);
}
const sockaddr_in6& as_ipv6(const sockaddr* address) {
  return *reinterpret_cast<const sockaddr_in6*>(address);
}

/// A listener on both families shows IPv4 peers as ::ffff:a.b.c.d; this gives a.b.c.d.
std::string host_of(const sockaddr* address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (address->sa_family == AF_INET) {
    inet_ntop(AF_INET, &as_ipv4(address).sin_addr, text.data(), text.size());
  } else if (address->sa_family == AF_INET6) {
    const in6_addr& ip = as_ipv6(address).sin6_addr;
    const bool is_mapped = IN6_IS_ADDR_V4MAPPED(&ip);
    inet_ntop(is_mapped ? AF_INET : AF_INET6, ip.s6_addr + (is_mapped ? 12 : 0), text.data(),
              text.size());
  }
  return text.data();
}

}  // namespace

std::vector<Address> Address::look_up(const std::string& host, int port, int flags) {
  const bool has_brackets = host.starts_with('[') && host.ends_with(']');
  const std::string name = has_brackets ? host.substr(1, host.size() - 2) : host;
  addrinfo hints{};
  hints.ai_flags = flags | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(name.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<Address> addresses;
  for (; found != nullptr; found = found->ai_next) {
    Address& address = addresses.emplace_back();
    address.size_ = found->ai_addrlen;
    std::memcpy(&address.storage_, found->ai_addr, found->ai_addrlen);
  }
  return addresses;
}

std::vector<Address> Address::resolve(const std::string& host, int port) {
  return look_up(host, port, 0);
}

std::optional<Address> Address::numeric(const std::string& host, int port) {
  const std::vector<Address> found = look_up(host, port, AI_NUMERICHOST);
  return found.empty() ? std::nullopt : std::optional(found.front());
}

Address Address::unix_socket(const std::string& name) {
  Address address;
  address.storage_.ss_family = AF_UNIX;
  address.size_ =
      kUnixNameOffset + name.copy(reinterpret_cast<char*>(&address.storage_) + kUnixNameOffset,
                                  sizeof(sockaddr_un) - kUnixNameOffset);
  return address;
}

Address Address::any(int port) {
  const Descriptor probe(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return numeric(probe ? "::" : "0.0.0.0", port).value();
}

Address Address::local_end(int socket) {
  Address address;
  getsockname(socket, reinterpret_cast<sockaddr*>(&address.storage_), &address.size_);
  return address;
}

Address Address::remote_end(int socket) {
  Address address;
  getpeername(socket, reinterpret_cast<sockaddr*>(&address.storage_), &address.size_);
  return address;
}

std::string Address::host() const { return host_of(get()); }

int Address::port() const {
  if (family() == AF_INET) return ntohs(as_ipv4(get()).sin_port);
  return family() == AF_INET6 ? ntohs(as_ipv6(get()).sin6_port) : 0;
}

Address Address::with_port(int port) const {
  Address address = *this;
  const in_port_t number = htons(static_cast<in_port_t>(port));
  if (family() == AF_INET) reinterpret_cast<sockaddr_in&>(address.storage_).sin_port = number;
  if (family() == AF_INET6) reinterpret_cast<sockaddr_in6&>(address.storage_).sin6_port = number;
  return address;
}

bool Address::is_local() const {
  return family() == AF_UNIX || host() == "::1" || host().starts_with("127.");
}

std::string Address::text() const {
  if (family() == AF_UNIX) {
    const std::string_view raw(reinterpret_cast<const char*>(&storage_), size_);
    return fmt::format("@{}", raw.substr(std::min(raw.size(), kUnixNameOffset)));
  }
  const std::string ip = host();
  return ip.find(':') == std::string::npos ? fmt::format("{}:{}", ip, port())
                                           : fmt::format("[{}]:{}", ip, port());
}

std::vector<std::string> interface_addresses(const std::string& name) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail_errno("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<std::string> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      const sockaddr* address = entry->ifa_addr;
      if (address == nullptr || address->sa_family != family || (entry->ifa_flags & IFF_UP) == 0)
        continue;
      if (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&as_ipv6(address).sin6_addr)) continue;
      if (name.empty() ? (entry->ifa_flags & IFF_LOOPBACK) == 0 : name == entry->ifa_name) {
        addresses.push_back(host_of(address));
      }
    }
  }
  return addresses;
}

std::vector<std::string> fallback_addresses() try {
  std::vector<std::string> addresses = interface_addresses();
  if (addresses.size() > kMostFallbacks) addresses.resize(kMostFallbacks);
  return addresses;
} catch (const Error& error) {
  log(LogLevel::Info, cause_of(error));  // Some sandboxes forbid it, and most jobs need none.
  return {};
}

std::string list_addresses(const std::vector<Address>& addresses) {
  std::string list;
  for (const Address& address : addresses) list += (list.empty() ? "" : ", ") + address.text();
  return list;
}

}  // namespace tutti::detail
