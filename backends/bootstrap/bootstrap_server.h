// The bootstrap for ranks that have met at a socket: an all-gather over a link from each rank to a
// server in rank 0.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/bootstrap/bootstrap.h"
#include "backends/net/handshake.h"

namespace tutti::detail {

/// Rank 0's side. Admits all other ranks; on a failure it tells those that are in, and throws.
Bootstrap serve_bootstrap(Acceptor acceptor, int size, Seconds timeout);

/// Another rank's side, once it has been admitted.
Bootstrap join_bootstrap(Link link, int size, Seconds timeout);

}  // namespace tutti::detail
