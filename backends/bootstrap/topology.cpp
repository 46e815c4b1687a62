#include "backends/bootstrap/topology.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>

#include "backends/net/address.h"
#include "backends/net/crypto.h"
#include "core/base/fail.h"
#include "core/base/ranks.h"
#include "core/base/threads.h"
#include "core/base/wire.h"
#include "core/comm/job.h"

namespace tutti::detail {
namespace {

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string machine_id() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return boot.empty() ? host_name() : boot;
}

Descriptor open_beacon_socket() {
  return Descriptor(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

Address beacon_of(const PeerInfo& peer) {
  return Address::unix_socket("tutti-" + to_hex(derive_key(peer.nonce)));
}

/// The first rank whose Unix sockets this one can reach. Names and identifiers would not tell:
/// containers and cloned machines have the same or different ones either way.
int first_in_reach(const std::vector<PeerInfo>& peers, int own_rank) {
  const Descriptor probe = open_beacon_socket();
  for (int rank = 0; rank < own_rank; ++rank) {
    const Address beacon = beacon_of(peers[rank]);
    if (connect(probe.get(), beacon.get(), beacon.size()) == 0) return rank;
  }
  return own_rank;
}

std::vector<std::string> own_addresses(const Launch& launch, const Settings& settings,
                                       const Bootstrap& bootstrap) {
  if (!settings.network_interface.empty()) return {address_on_interface(settings)};
  if (!bootstrap.own_address.empty()) return {bootstrap.own_address};
  const bool has_no_master = launch.meeting == Meeting::Mpi || launch.meeting == Meeting::Callback;
  return has_no_master ? interface_addresses() : std::vector<std::string>{};
}

std::vector<std::string> own_fallbacks(const Launch& launch, const Settings& settings) {
  const bool has_master =
      launch.meeting == Meeting::Master || launch.meeting == Meeting::TorchStore;
  if (!has_master || launch.is_one_host || !settings.network_interface.empty()) return {};
  return fallback_addresses();
}

PeerInfo own_peer_info(const Launch& launch, const Settings& settings, const Bootstrap& bootstrap) {
  return {choices_of(launch, settings),
          settings.heartbeat_timeout.count(),
          host_name(),
          machine_id(),
          geteuid(),
          getpid(),
          allowed_cores(),
          core_quota(),
          launch.local_rank.value_or(-1),
          launch.local_size.value_or(-1),
          own_addresses(launch, settings, bootstrap),
          bootstrap.master_address,
          random_bytes(32),
          own_fallbacks(launch, settings)};
}

void require_same_choices(const std::vector<PeerInfo>& peers) {
  std::vector<std::string> choices;
  choices.reserve(peers.size());
  for (const PeerInfo& peer : peers) choices.push_back(peer.choices);
  const std::vector<int> ranks = all_ranks(static_cast<int>(peers.size()));
  const std::vector<int> odd = minority(choices, ranks, Tie::BlameAll);
  if (odd.empty()) return;
  throw Error(
      ErrorKind::Mismatch,
      fmt::format("ranks were started with different settings\n{}Give all the same options and "
                  "TUTTI_ variables.",
                  list_by_rank(choices, ranks)),
      odd);
}

std::vector<PeerInfo> swap_peer_info(const PeerInfo& own, const Launch& launch,
                                     const AllGather& all_gather) {
  const std::string mine = own.encode();
  const std::vector<std::string> all = all_gather(mine);
  if (std::ssize(all) != launch.size || all[launch.rank] != mine) {
    fail(ErrorKind::Startup,
         "the all-gather at start-up must give one string for each of the {} ranks, in rank order.",
         launch.size);
  }
  std::vector<PeerInfo> peers;
  peers.reserve(all.size());
  for (const std::string& bytes : all) peers.push_back(PeerInfo::decode(bytes));
  require_same_choices(peers);
  return peers;
}

JobInfo describe_job(const Launch& launch, int master_port, const std::vector<PeerInfo>& peers) {
  JobInfo info{.launcher = launch.launcher};
  if (!launch.master_address.empty())
    info.master_address = fmt::format("{}:{}", launch.master_address, master_port);
  std::map<std::string, int> hosts;  // Memory is shared only with the same user.
  for (const PeerInfo& peer : peers) {
    info.ranks.push_back(
        {.host_name = peer.host_name,
         .host = hosts.try_emplace(pack(peer.network, peer.user), hosts.size()).first->second,
         .process_id = peer.process_id,
         .cores = std::min(static_cast<int>(peer.cores.size()), peer.core_quota)});
  }
  number_hosts(info);
  for (std::size_t rank = 0; rank < peers.size(); ++rank) {
    RankInfo& entry = info.ranks[rank];
    if (peers[rank].local_rank < 0) continue;
    entry.local_rank = peers[rank].local_rank;
    entry.local_size = peers[rank].local_size > 0
                           ? peers[rank].local_size
                           : std::max(entry.local_size, entry.local_rank + 1);
  }
  return info;
}

/// Where `own` may reach `peer`, best first. `master` is how some other host reached rank 0's.
std::vector<std::string> routes_to(const PeerInfo& peer, const PeerInfo& own,
                                   const std::string& master) {
  const auto has = [](const std::vector<std::string>& addresses, const std::string& address) {
    return std::ranges::find(addresses, address) != addresses.end();
  };
  // An address that both hosts have, such as a container bridge's, would lead back here.
  const auto leads_back = [&](const std::string& address) {
    return peer.network != own.network &&
           (has(own.addresses, address) || has(own.fallbacks, address));
  };
  std::vector<std::string> addresses = peer.addresses;
  if (addresses.size() > 1) std::erase_if(addresses, leads_back);
  if (peer.addresses.empty() && peer.network == 0 && !master.empty()) addresses = {master};
  for (const std::string& address : peer.fallbacks) {
    if (!has(addresses, address) && !leads_back(address)) addresses.push_back(address);
  }
  return addresses;
}

Network plan_network(const Launch& launch, const Settings& settings,
                     const std::vector<PeerInfo>& peers, const JobInfo& info) {
  const PeerInfo& own = peers[launch.rank];
  const std::string loopback =
      launch.master_address.find(':') == std::string::npos ? "127.0.0.1" : "::1";
  const auto witness = std::find_if(peers.begin(), peers.end(), [](const PeerInfo& peer) {
    return !peer.master_address.empty();
  });
  const std::string master = witness != peers.end() ? witness->master_address : "";

  Network network;
  network.ports = settings.ports;
  network.is_loopback = std::all_of(peers.begin(), peers.end(), [&](const PeerInfo& peer) {
    return peer.network == own.network;
  });
  std::string secrets;
  for (std::size_t rank = 0; rank < peers.size(); ++rank) {
    network.addresses.push_back(network.is_loopback ? std::vector{loopback}
                                                    : routes_to(peers[rank], own, master));
    network.hosts.push_back(info.ranks[rank].host);
    secrets += peers[rank].nonce;
  }
  // Through MPI the nonces are a secret already, and mpirun does not pass variables to other hosts.
  const bool needs_token = launch.meeting != Meeting::Mpi || settings.encrypt;
  network.key = {derive_key(pack(needs_token ? settings.token : "", secrets)), settings.encrypt};
  if (network.is_loopback || !settings.network_interface.empty())
    network.listen_address = network.addresses[launch.rank].front();
  return network;
}

int share_of_cores(const PeerInfo& own, const std::vector<PeerInfo>& peers) {
  // Containers of one machine have networks of their own, but the same cores.
  int rivals = 0;
  int in_same_group = 0;
  for (const PeerInfo& peer : peers) {
    if (peer.machine != own.machine) continue;
    in_same_group += peer.network == own.network;
    rivals += std::find_first_of(peer.cores.begin(), peer.cores.end(), own.cores.begin(),
                                 own.cores.end()) != peer.cores.end();
  }
  return std::min(static_cast<int>(own.cores.size()) / std::max(rivals, 1),
                  own.core_quota / in_same_group);
}

}  // namespace

std::string choices_of(const Launch& launch, const Settings& settings) {
  std::string choices =
      fmt::format("Tutti " TUTTI_VERSION
                  ", backend {}, reproducible {:d}, TUTTI_ENCRYPT={:d}, chunks of {} bytes",
                  settings.backend, settings.reproducible, settings.encrypt, settings.chunk_limit);
  if (launch.full_size == 0) return choices;
  return fmt::format("{}, at least {} of {} ranks", choices, settings.min_ranks, launch.full_size);
}

std::string address_on_interface(const Settings& settings) {
  const std::vector<std::string> addresses = interface_addresses(settings.network_interface);
  if (!addresses.empty()) return addresses.front();
  fail(ErrorKind::Startup,
       "TUTTI_INTERFACE is \"{}\", but {} has no such interface that is up and has an address. See "
       "`ip address`.",
       settings.network_interface, host_name());
}

std::string PeerInfo::encode() const {
  return pack(choices, heartbeat_timeout, host_name, machine, user, process_id, cores, core_quota,
              local_rank, local_size, addresses, master_address, nonce, fallbacks);
}

PeerInfo PeerInfo::decode(const std::string& bytes) {
  PeerInfo peer;
  WireReader(bytes).unpack(peer.choices, peer.heartbeat_timeout, peer.host_name, peer.machine,
                           peer.user, peer.process_id, peer.cores, peer.core_quota, peer.local_rank,
                           peer.local_size, peer.addresses, peer.master_address, peer.nonce,
                           peer.fallbacks);
  return peer;
}

void compare_settings(const Launch& launch, const Settings& settings, const AllGather& all_gather) {
  own_addresses(launch, settings, {});  // Throws if the interface is wrong, before any rank waits.
  PeerInfo own;
  own.choices = choices_of(launch, settings);
  swap_peer_info(own, launch, all_gather);
}

Topology discover_topology(const Launch& launch, const Settings& settings,
                           const Bootstrap& bootstrap) {
  const PeerInfo own = own_peer_info(launch, settings, bootstrap);
  const Descriptor beacon = open_beacon_socket();
  if (const Address address = beacon_of(own);
      launch.size > 1 && bind(beacon.get(), address.get(), address.size()) != 0) {
    fail_errno("open a Unix socket", ErrorKind::Startup);
  }
  std::vector<PeerInfo> peers = swap_peer_info(own, launch, bootstrap.all_gather);
  const std::vector<std::string> networks =
      bootstrap.all_gather(pack(first_in_reach(peers, launch.rank)));
  for (int rank = 0; rank < launch.size; ++rank)
    WireReader(networks.at(rank)).get(peers[rank].network);

  Topology topology;
  topology.info = describe_job(
      launch, bootstrap.master_port > 0 ? bootstrap.master_port : launch.master_port, peers);
  if (launch.full_size > 0) {
    topology.info.min_ranks = settings.min_ranks;
    topology.info.full_size = launch.full_size;
    topology.info.generation = launch.generation;
  }
  topology.network = plan_network(launch, settings, peers, topology.info);
  topology.core_share = share_of_cores(peers[launch.rank], peers);
  const std::vector<int>& hosts = topology.network.hosts;
  const auto first_on_host = std::ranges::find(hosts, hosts[launch.rank]) - hosts.begin();
  topology.is_host_crowded = share_of_cores(peers[first_on_host], peers) == 0;
  // One value for all, since it also sets how often each rank sends heartbeats.
  for (const PeerInfo& peer : peers)
    topology.heartbeat_timeout =
        std::max(topology.heartbeat_timeout, Seconds(peer.heartbeat_timeout));
  return topology;
}

}  // namespace tutti::detail
