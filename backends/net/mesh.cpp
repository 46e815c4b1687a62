#include "backends/net/mesh.h"

#include <algorithm>
#include <map>
#include <set>

#include "backends/net/dialer.h"
#include "backends/net/open_files.h"
#include "core/base/fail.h"
#include "core/base/ranks.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

constexpr std::string_view kNetworkAdvice =
    "Ranks call each other on ports other than the master's. Let the range in TUTTI_PORTS through "
    "any firewall, Service or port forwarding, or name the network between the hosts in "
    "TUTTI_INTERFACE.";
constexpr std::string_view kTlsAdvice =
    "TLS's handshake failed: bytes are altered on their way, or another program answers there.";

/// Each rank calls the lower ranks and then accepts the higher ones, so no two wait for each other.
/// While a call stalls it accepts too, so that its listen queue does not stay full.
class MeshBuilder {
 public:
  MeshBuilder(const SetUp& set_up, const MeshShape& shape)
      : set_up_(set_up),
        shape_(shape),
        rank_map_(set_up.rank_map),
        own_rank_(rank_map_.members[rank_map_.rank]),
        deadline_(set_up.timeout, [this] { while_waiting(); }),
        reached_hosts_{set_up.host_of(rank_map_.rank)},
        links_(rank_map_.size() * shape.connections_per_pair) {}

  std::vector<Link> build() {
    std::vector<int> callees;
    std::size_t sockets = 0;
    for (int peer = 0; peer < rank_map_.size(); ++peer) {
      if (peer == rank_map_.rank || !includes(peer)) continue;
      (peer < rank_map_.rank ? callees : callers_[uses_unix(peer)]).push_back(peer);
      sockets += shape_.connections_per_pair;
    }
    if (sockets > 0)
      make_room_for_files(sockets + callers_.size(), fmt::format("rank {}", own_rank_));

    const std::vector<std::string> endpoints = listen();
    is_calling_ = true;
    for (const int peer : callees) call(peer, addresses_of(peer, endpoints[peer]));
    is_calling_ = false;
    // Callers go through the lower ranks in order, so either listener may be served first.
    for (const auto& [is_unix, peers] : callers_) accept_all(acceptors_.at(is_unix), peers);
    return std::move(links_);
  }

 private:
  bool includes(int peer) const { return !shape_.includes || shape_.includes(peer); }
  bool uses_unix(int peer) const { return shape_.prefers_unix && set_up_.is_on_my_host(peer); }
  Link& link(int peer, int index) { return links_[peer * shape_.connections_per_pair + index]; }
  /// One for each listener: a wrong address may lead to another rank that has the same port.
  Key key_of(int listener) const { return key_.derive(pack(listener)); }

  /// Collective. Returns where each rank listens.
  std::vector<std::string> listen() {
    const std::string unix_name = "tutti-" + random_token(16);
    std::map<bool, Descriptor> listeners;
    int port = 0;
    if (callers_.contains(true)) {
      listeners[true] = listen_on(Address::unix_socket(unix_name));
      if (!listeners[true]) fail_errno("listen on a Unix socket", ErrorKind::Startup);
    }
    if (callers_.contains(false)) {
      const std::string& host = set_up_.network.listen_address;
      listeners[false] =
          listen_in_range(host.empty() ? Address::any(0) : Address::numeric(host, 0).value(),
                          set_up_.network.ports, own_rank_);
      port = Address::local_end(listeners[false].get()).port();
    }
    std::vector<std::string> endpoints = set_up_.all_gather(pack(unix_name, port));
    key_ = set_up_.network.key.derive(pack(endpoints));  // Good for this mesh alone.
    for (auto& [is_unix, listener] : listeners)
      acceptors_.try_emplace(is_unix, std::move(listener), key_of(rank_map_.rank));
    return endpoints;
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
    const int callee = rank_map_.members[peer];
    bool has_tls_failed = false;
    const auto complaint = [&] {
      return fmt::format("rank {} cannot reach rank {} at {}. {}", own_rank_, callee,
                         addresses.empty() ? "any address" : list_addresses(addresses),
                         has_tls_failed ? kTlsAdvice : kNetworkAdvice);
    };
    Deadline deadline = deadline_.at_most(kForever);
    Deadline first_contact = deadline_.at_most(shape_.is_first ? kSlowStart : kForever);
    if (!shape_.is_first) deadline.warn_if_slow(complaint);

    for (int index = 0; index < shape_.connections_per_pair;) {
      Dialer::Result result =
          dialer_.call(addresses, key_of(peer), {rank_map_.rank, index}, deadline);
      if (result.link || result.silent > 0) reached_hosts_.insert(set_up_.host_of(peer));
      if (result.link) {
        link(peer, index++) = std::move(result.link);
        continue;
      }
      // Ranks that encrypt have proved their token at the rendezvous.
      has_tls_failed |= key_.encrypts && result.refused + result.not_tutti > 0;
      if (!key_.encrypts && result.refused > 0 && result.refused == addresses.size()) {
        throw Error(ErrorKind::Startup,
                    fmt::format("rank {} has another secret than rank {}. Give all ranks the same "
                                "TUTTI_TOKEN.",
                                own_rank_, callee),
                    {own_rank_, callee});
      }
      const bool is_cut_off =
          !reached_hosts_.contains(set_up_.host_of(peer)) && first_contact.has_expired();
      if (addresses.empty() || is_cut_off || deadline.has_expired())
        throw Error(ErrorKind::Startup, complaint(), {callee});
      deadline.pause();
    }
  }

  void while_waiting() {
    if (set_up_.check) set_up_.check();
    if (!is_calling_) return;
    for (auto& [is_unix, acceptor] : acceptors_) {
      Deadline moment(Seconds(0.002));
      while (accept(acceptor, callers_[is_unix], moment)) moment = Deadline(moment.limit());
    }
  }

  /// False once the time is up.
  bool accept(Acceptor& acceptor, const std::vector<int>& peers, Deadline& deadline) {
    std::optional<Acceptor::Accepted> accepted = acceptor.accept(deadline);
    if (!accepted) return false;
    const auto [peer, index] = accepted->claim;
    if (std::binary_search(peers.begin(), peers.end(), peer) && index >= 0 &&
        index < shape_.connections_per_pair) {
      link(peer, index) = std::move(accepted->link);
    }
    return true;
  }

  void accept_all(Acceptor& acceptor, const std::vector<int>& peers) {
    // A caller makes its connections in order, so its last one completes it.
    const auto is_in = [&](int peer) {
      return static_cast<bool>(link(peer, shape_.connections_per_pair - 1));
    };
    while (!std::all_of(peers.begin(), peers.end(), is_in)) {
      if (accept(acceptor, peers, deadline_)) continue;
      std::vector<int> missing;
      for (const int peer : peers) {
        if (!is_in(peer)) missing.push_back(rank_map_.members[peer]);
      }
      std::sort(missing.begin(), missing.end());
      throw Error(
          ErrorKind::Startup,
          fmt::format("{} did not connect to rank {} within {:g} s. {}", name_ranks(missing),
                      own_rank_, deadline_.limit().count(), kNetworkAdvice),
          missing);
    }
  }

  const SetUp& set_up_;
  const MeshShape& shape_;
  const RankMap& rank_map_;
  /// In the job, for messages.
  int own_rank_;
  Deadline deadline_;
  Key key_;
  /// Both by whether the callers come through the Unix socket.
  std::map<bool, std::vector<int>> callers_;
  std::map<bool, Acceptor> acceptors_;
  Dialer dialer_;
  bool is_calling_ = false;
  std::set<int> reached_hosts_;
  std::vector<Link> links_;
};

}  // namespace

std::vector<Link> connect_mesh(const SetUp& set_up, const MeshShape& shape) {
  return MeshBuilder(set_up, shape).build();
}

}  // namespace tutti::detail
