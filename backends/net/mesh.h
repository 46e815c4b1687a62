// Connecting ranks to each other while a job or a group is set up.
#pragma once

#include <functional>
#include <vector>

#include "backends/net/set_up.h"
#include "core/control/wiring.h"

namespace tutti::detail {

struct MeshShape {
  int connections_per_pair = 1;
  /// Whether the ranks of one host connect through Unix sockets rather than TCP.
  bool prefers_unix = false;
  /// Whether to connect to this peer, which must decide alike. By default, to all.
  std::function<bool(int peer)> includes = {};
};

/// Collective. Connection i to a peer is at `peer * connections_per_pair + i`. Ranks listen only
/// while this lasts.
std::vector<Link> connect_mesh(const SetUp& set_up, const MeshShape& shape);

/// Collective over the whole job: opens its control links. A large job goes on listening, and
/// `wants_tcp` makes it do so on TCP even if it has only one host.
Wiring connect_control_links(const SetUp& set_up, bool wants_tcp);

}  // namespace tutti::detail
