#include "backends/net/mesh.h"

#include <algorithm>
#include <map>

#include "backends/net/handshake.h"
#include "core/base/fail.h"
#include "core/base/ranks.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

/// A host may list addresses that lead nowhere from here.
constexpr Seconds kTimePerAddress(3);

/// Each rank calls the lower ranks and then accepts the higher ones, so no two wait for each other.
class MeshBuilder {
 public:
  MeshBuilder(const SetUp& set_up, const MeshShape& shape)
      : set_up_(set_up),
        shape_(shape),
        rank_map_(set_up.rank_map),
        deadline_(set_up.timeout, set_up.check),
        links_(rank_map_.size() * shape.connections_per_pair) {}

  std::vector<Link> build() {
    const std::string unix_name = "tutti-" + random_token(16);
    std::map<bool, std::vector<int>> callers;  // By whether they come through the Unix socket.
    for (int peer = rank_map_.rank + 1; peer < rank_map_.size(); ++peer) {
      if (includes(peer)) callers[uses_unix(peer)].push_back(peer);
    }
    std::map<bool, Descriptor> listeners;
    if (callers.contains(true)) listeners[true] = listen(Address::unix_socket(unix_name));
    if (callers.contains(false)) listeners[false] = listen(tcp_address());
    const int port =
        callers.contains(false) ? Address::local_end(listeners[false].get()).port() : 0;

    const std::vector<std::string> endpoints = set_up_.all_gather(pack(unix_name, port));
    key_ = derive_key(pack(set_up_.network.key, endpoints));  // Good for this mesh alone.
    for (int peer = 0; peer < rank_map_.rank; ++peer) {
      if (includes(peer)) call(peer, addresses_of(peer, endpoints[peer]));
    }
    // Callers go through the lower ranks in order, so either listener may be served first.
    for (auto& [is_unix, peers] : callers) accept(std::move(listeners[is_unix]), peers);
    return std::move(links_);
  }

 private:
  bool includes(int peer) const { return !shape_.includes || shape_.includes(peer); }
  bool uses_unix(int peer) const { return shape_.prefers_unix && set_up_.is_on_my_host(peer); }
  Link& link(int peer, int index) { return links_[peer * shape_.connections_per_pair + index]; }

  Address tcp_address() const {
    const std::string& host = set_up_.network.listen_address;
    return host.empty() ? Address::any(0) : Address::numeric(host, 0).value();
  }

  static Descriptor listen(const Address& address) {
    Descriptor listener = listen_on(address);
    if (!listener) fail_errno("listen on " + address.text(), ErrorKind::Startup);
    return listener;
  }

  std::vector<Address> addresses_of(int peer, const std::string& endpoint) const {
    std::string unix_name;
    int port = 0;
    WireReader(endpoint).unpack(unix_name, port);
    if (uses_unix(peer)) return {Address::unix_socket(unix_name)};
    std::vector<Address> addresses;
    for (const std::string& host : set_up_.network.addresses[rank_map_.members[peer]]) {
      if (const auto address = Address::numeric(host, port)) addresses.push_back(*address);
    }
    return addresses;
  }

  void call(int peer, std::vector<Address> addresses) {
    for (int index = 0; index < shape_.connections_per_pair; ++index) {
      while (!try_call(peer, index, addresses)) {
        if (addresses.empty() || deadline_.has_expired()) give_up_on(peer, addresses);
        deadline_.pause();
      }
    }
  }

  /// Moves the address that worked to the front.
  bool try_call(int peer, int index, std::vector<Address>& addresses) {
    std::size_t refusals = 0;
    for (Address& address : addresses) {
      Deadline briefly = deadline_.at_most(kTimePerAddress);
      Link opened = connect_to(address, briefly);
      if (!opened) continue;
      const Admission answer = introduce(opened, key_, {rank_map_.rank, index}, deadline_);
      refusals += answer == Admission::Refused;
      if (answer != Admission::Granted) continue;
      link(peer, index) = std::move(opened);
      std::swap(address, addresses.front());
      return true;
    }
    if (refusals == 0 || refusals < addresses.size()) return false;
    throw Error(
        ErrorKind::Startup,
        fmt::format("rank {} has another secret than rank {}. Give all ranks the same TUTTI_TOKEN.",
                    rank_map_.members[rank_map_.rank], rank_map_.members[peer]),
        {rank_map_.members[rank_map_.rank], rank_map_.members[peer]});
  }

  [[noreturn]] void give_up_on(int peer, const std::vector<Address>& addresses) const {
    std::string tried;
    for (const Address& address : addresses) tried += (tried.empty() ? "" : ", ") + address.text();
    throw Error(ErrorKind::Startup,
                fmt::format("rank {} cannot reach rank {} at {}. Check the firewall, or name the "
                            "network between the hosts in TUTTI_INTERFACE.",
                            rank_map_.members[rank_map_.rank], rank_map_.members[peer],
                            tried.empty() ? "any address" : tried),
                {rank_map_.members[peer]});
  }

  void accept(Descriptor listener, const std::vector<int>& peers) {
    Acceptor acceptor(std::move(listener), key_);
    // A caller makes its connections in order, so its last one completes it.
    const auto is_in = [&](int peer) {
      return static_cast<bool>(link(peer, shape_.connections_per_pair - 1));
    };
    while (!std::all_of(peers.begin(), peers.end(), is_in)) {
      std::optional<Acceptor::Accepted> accepted = acceptor.accept(deadline_);
      if (!accepted) {
        std::vector<int> missing;
        for (const int peer : peers) {
          if (!is_in(peer)) missing.push_back(rank_map_.members[peer]);
        }
        std::sort(missing.begin(), missing.end());
        throw Error(ErrorKind::Startup,
                    fmt::format("{} did not connect to rank {} within {:g} s. Check the firewall, "
                                "or name the network between the hosts in TUTTI_INTERFACE.",
                                name_ranks(missing), rank_map_.members[rank_map_.rank],
                                deadline_.limit().count()),
                    missing);
      }
      const auto [peer, index] = accepted->claim;
      if (std::binary_search(peers.begin(), peers.end(), peer) && index >= 0 &&
          index < shape_.connections_per_pair) {
        link(peer, index) = std::move(accepted->link);
      }
    }
  }

  const SetUp& set_up_;
  const MeshShape& shape_;
  const RankMap& rank_map_;
  Deadline deadline_;
  std::string key_;
  std::vector<Link> links_;
};

}  // namespace

std::vector<Link> connect_mesh(const SetUp& set_up, const MeshShape& shape) {
  return MeshBuilder(set_up, shape).build();
}

}  // namespace tutti::detail
