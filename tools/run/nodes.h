// Agreement between the launchers of several nodes on when to restart.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <tutti/comm.h>

#include "tools/run/attempt.h"

namespace tutti::run {

/// The launchers form a small Tutti job of their own, on the master port before the ranks need it.
/// Left alone, their counts of attempts would part as soon as one node missed a failure.
class Nodes {
 public:
  /// Blocks until all launchers are there. Throws if their options differ.
  explicit Nodes(const Options& options);

  /// Swaps news of `attempt` without blocking, and fails it if it failed anywhere. Gives the
  /// outcome, the same on all nodes, once no rank runs on any of them.
  std::optional<Outcome> exchange(Attempt& attempt);

 private:
  std::optional<Outcome> read_reports(Attempt& attempt);

  Communicator launchers_;
  std::vector<std::string> reports_;
  std::optional<Work> round_;
  std::chrono::steady_clock::time_point next_round_;
  /// The first failure that any node reported in this attempt.
  Outcome first_;
  bool is_broken_ = false;
};

}  // namespace tutti::run
