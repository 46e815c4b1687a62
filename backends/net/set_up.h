#pragma once

#include <functional>
#include <string>
#include <vector>

#include <tutti/options.h>

#include "backends/net/crypto.h"
#include "backends/net/ports.h"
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
  Seconds timeout{0};
  /// Null while its own links are being made.
  ControlPlane* control = nullptr;

  int host_of(int rank) const { return network.hosts[rank_map.members[rank]]; }
  bool is_on_my_host(int rank) const { return host_of(rank) == host_of(rank_map.rank); }
};

}  // namespace tutti::detail
