// An all-gather over connections from each rank to rank 0.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/bootstrap/bootstrap.h"
#include "backends/net/handshake.h"

namespace tutti::detail {

/// Rank 0's side. Admits all other ranks; on a failure it tells those that are in, and throws.
Bootstrap host_star(Doorkeeper door, int size, Seconds timeout);

/// Another rank's side, once it has been admitted.
TUTTI_INTERNAL Bootstrap join_star(Descriptor socket, int size, Seconds timeout);

}  // namespace tutti::detail
