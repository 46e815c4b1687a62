// Connecting ranks to each other. They listen only while this lasts.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <tutti/options.h>

#include "backends/net/crypto.h"
#include "backends/net/ports.h"
#include "core/base/link.h"
#include "core/transport/rank_map.h"

namespace tutti::detail {

class ControlPlane;

/// What a rank needs in order to connect to any other rank of its job.
struct Network {
  Key key;
  /// For each rank of the job: its host, and the addresses at which others may reach it.
  std::vector<int> hosts;
  std::vector<std::vector<std::string>> addresses;
  /// Where this rank listens. Empty for all interfaces.
  std::string listen_address;
  PortRange ports;
  /// Whether all ranks reach each other over loopback.
  bool is_loopback = false;
};

/// A group that is being set up.
struct SetUp {
  const Network& network;
  RankMap rank_map;
  AllGather all_gather;
  /// Throws if the job has failed meanwhile.
  std::function<void()> check;
  Seconds timeout;
  /// Null while its own links are being made.
  ControlPlane* control = nullptr;

  int host_of(int rank) const { return network.hosts[rank_map.members[rank]]; }
  bool is_on_my_host(int rank) const { return host_of(rank) == host_of(rank_map.rank); }
};

struct MeshShape {
  int connections_per_pair = 1;
  /// Whether the ranks of one host connect through Unix sockets rather than TCP.
  bool prefers_unix = false;
  /// Whether to connect to this peer, which must decide alike. By default, to all.
  std::function<bool(int peer)> includes = {};
  /// In a job's first mesh, a host that takes no connection is behind a firewall, and not worth
  /// the whole timeout.
  bool is_first = false;
};

/// Collective. Connection i to a peer is at `peer * connections_per_pair + i`.
std::vector<Link> connect_mesh(const SetUp& set_up, const MeshShape& shape);

}  // namespace tutti::detail
