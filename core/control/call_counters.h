#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "core/transport/call.h"
#include "core/transport/rank_map.h"

namespace tutti::detail {

/// How far this rank has got in a group, counted in calls.
///
/// The group's caller writes `made`, and its driver `completed`. Any thread may read both.
struct CallCounters {
  explicit CallCounters(RankMap group)
      : rank_map(std::move(group)), made(2 + 2 * rank_map.size()), completed(made.size()) {}

  /// Calls of one queue run in order: the collectives, and each peer's sends and receives.
  static constexpr int kCollectives = 0;
  /// The exception: receives that select by tag all run at once. They count only in `completed`,
  /// under the rank whose message they took.
  static constexpr int kSelecting = 1;
  static int sends_to(int peer) { return 2 + 2 * peer; }
  static int receives_from(int peer) { return peer == kAnyRank ? kSelecting : 3 + 2 * peer; }
  static int queue_of(const Call& call) {
    if (!call.is_message()) return kCollectives;
    return call.purpose == Purpose::Send ? sends_to(call.root) : receives_from(call.root);
  }

  const RankMap rank_map;
  // For each queue.
  std::vector<std::atomic<std::uint64_t>> made;
  std::vector<std::atomic<std::uint64_t>> completed;
};

}  // namespace tutti::detail
