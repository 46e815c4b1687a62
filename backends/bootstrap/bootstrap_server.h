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

/// What rank 0 knows of the ranks that it waits for.
struct Expectation {
  int size = 1;
  Seconds timeout{};
  /// Whether there may be no others at all. Then it soon stops waiting for the first.
  bool is_doubtful = false;
  /// Why they may not come, in sentences that each begin with a space.
  std::string hints = {};
};

/// Rank 0's side. Admits all other ranks; on a failure it tells those that are in, and throws.
Bootstrap serve_bootstrap(Acceptor acceptor, const Expectation& expected);

/// Another rank's side, once it has been admitted.
Bootstrap join_bootstrap(Link link, int size, Seconds timeout);

}  // namespace tutti::detail
