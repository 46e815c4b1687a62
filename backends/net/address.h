#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <vector>

namespace tutti::detail {

/// An IPv4, IPv6 or Unix socket address.
class Address {
 public:
  /// Empty if the name does not resolve. IPv6 literals may be in brackets.
  static std::vector<Address> resolve(const std::string& host, int port);
  static std::optional<Address> numeric(const std::string& host, int port);
  /// Has no file, so it leaves nothing behind. It is seen only in this network namespace.
  static Address unix_socket(const std::string& name);
  /// All interfaces, on IPv6 and IPv4 where the machine has both.
  static Address any(int port);
  static Address local_end(int socket);
  static Address remote_end(int socket);

  int family() const { return storage_.ss_family; }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const { return size_; }

  std::string host() const;
  int port() const;
  Address with_port(int port) const;
  /// Whether only this machine can reach it.
  bool is_local() const;
  /// "10.0.0.1:29500", "[::1]:29500" or "@name".
  std::string text() const;

 private:
  static std::vector<Address> look_up(const std::string& host, int port, int flags);

  sockaddr_storage storage_{};
  socklen_t size_ = sizeof storage_;
};

/// The addresses of one interface, IPv4 first. With no name, of all but loopback.
std::vector<std::string> interface_addresses(const std::string& name = {});

/// A few addresses of this host for others to try if the usual one fails them. Perhaps none.
std::vector<std::string> fallback_addresses();

/// "10.0.0.1:29500, [::1]:29500"
std::string list_addresses(const std::vector<Address>& addresses);

}  // namespace tutti::detail
