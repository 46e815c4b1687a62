#include "tests/backends/relay.h"

#include <array>
#include <fstream>
#include <memory>
#include <thread>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "backends/net/socket.h"
#include "tests/support/process.h"

namespace tutti::test {
namespace {

using detail::Address;
using detail::Deadline;
using detail::Link;

void pass_on(const Link& from, const Link& to, const std::string& path, const Relay::Alter& alter) {
  std::ofstream recording(path, std::ios::binary);
  Deadline deadline(detail::kForever);
  std::array<char, 65536> buffer{};
  while (const auto size = from.receive(std::as_writable_bytes(std::span(buffer)))) {
    if (*size == 0) {
      deadline.await(from.watch(POLLIN));
      continue;
    }
    if (alter) alter({buffer.data(), *size});
    const std::string_view piece(buffer.data(), *size);
    recording << piece << std::flush;
    if (!send_all(to, piece, deadline)) return;
  }
  shutdown(to.socket().get(), SHUT_WR);
}

/// Calls come in for a host's IPv4 address, and go on to its IPv6 address.
void relay_calls(const TestNetwork& network, const Scratch& folder, const Relay::Alter& alter,
                 std::atomic<bool>& is_listening) {
  std::vector<detail::Descriptor> listeners;
  std::vector<Address> targets;
  std::vector<pollfd> watched;
  for (const int host : {0, 1}) {
    network.enter(host + 2);
    for (int port = Relay::kMasterPort; port <= Relay::kLastPort; ++port) {
      listeners.push_back(
          detail::listen_on(Address::numeric(TestNetwork::ipv4(host), port).value()));
      targets.push_back(Address::numeric(TestNetwork::ipv6(host), port).value());
      watched.push_back({listeners.back().get(), POLLIN, 0});
    }
  }
  is_listening = true;
  int streams = 0;
  for (Deadline deadline(detail::kForever); deadline.await(watched);) {
    for (std::size_t index = 0; index < listeners.size(); ++index) {
      if (watched[index].revents == 0) continue;
      const auto caller = std::make_shared<Link>(detail::accept_from(listeners[index].get()));
      const auto callee = std::make_shared<Link>(connect_to(targets[index], deadline));
      if (!*caller || !*callee) continue;
      for (const auto& ends : {std::pair(caller, callee), std::pair(callee, caller)}) {
        std::thread([ends, &alter, path = folder.path(std::to_string(streams++))] {
          pass_on(*ends.first, *ends.second, path, alter);
        }).detach();
      }
    }
  }
}

}  // namespace

void Relay::divert(const TestNetwork& network) {
  for (const int host : {0, 1}) {
    // Host 2 stands in for host 0, and host 3 for host 1, but only towards the other of the two.
    network.run_on(host + 2, fmt::format("cd /proc/sys/net/ipv4/conf/all;"
                                         "echo 1 >arp_ignore; echo 2 >arp_announce;"
                                         "ip address add {}/32 dev lo",
                                         TestNetwork::ipv4(host)));
    network.run_on(1 - host, fmt::format("ip route add {} via {}; ip route add prohibit {}",
                                         TestNetwork::ipv4(host), TestNetwork::ipv4(host + 2),
                                         TestNetwork::ipv6(host)));
  }
}

Relay::Relay(const TestNetwork& network, const Alter& alter)
    : process_([&] { relay_calls(network, folder_, alter, *is_listening_); }) {
  EXPECT_TRUE(eventually([&] { return (*is_listening_).load(); }));
}

std::vector<std::string> Relay::recordings() const {
  std::vector<std::string> streams;
  for (const std::string& name : folder_.names()) streams.push_back(read_file(folder_.path(name)));
  return streams;
}

}  // namespace tutti::test
