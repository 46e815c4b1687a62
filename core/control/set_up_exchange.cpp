#include "core/control/set_up_exchange.h"

#include <algorithm>

#include "core/base/fail.h"
#include "core/base/ranks.h"
#include "core/base/stopwatch.h"

namespace tutti::detail {

std::vector<std::string> SetUpExchange::all_gather(const RankMap& rank_map, const std::string& mine,
                                                   Seconds timeout) {
  channel_.send(rank_map.members, pack(Topic::SetUp, rank_map.id, mine));
  add({rank_map.id, channel_.rank()}, mine);
  for (Stopwatch waited;;) {
    const std::uint64_t seen = events_.count();
    // Read first: if all contributions came before the failure, this exchange succeeds.
    const bool had_failed = failure_.has_happened();
    const std::vector<int> missing = find_missing(rank_map);
    if (missing.empty()) break;
    if (had_failed) throw Error(failure_.error());
    if (waited.elapsed() > timeout) {
      failure_.report({ErrorKind::Timeout,
                       fmt::format("{} did not finish set-up within {:g} s. To wait longer, raise "
                                   "TUTTI_TIMEOUT.",
                                   name_ranks(missing), timeout.count()),
                       missing});
    }
    events_.wait(seen, Seconds(0.1));
  }

  const std::lock_guard lock(mutex_);
  std::vector<std::string> all;
  for (const int peer : rank_map.members) {
    std::deque<std::string>& queue = contributions_[{rank_map.id, peer}];
    all.push_back(std::move(queue.front()));
    queue.pop_front();
  }
  return all;
}

/// A peer contributes before it departs, and no contribution can arrive while the lock is held. So
/// one that is missing from a peer that has departed was never sent.
std::vector<int> SetUpExchange::find_missing(const RankMap& rank_map) {
  const std::lock_guard lock(mutex_);
  std::vector<int> missing;
  for (const int peer : rank_map.members) {
    if (!contributions_[{rank_map.id, peer}].empty()) continue;
    missing.push_back(peer);
    if (!membership_.has_departed(rank_map.id, peer)) continue;
    failure_.report({ErrorKind::RankLost,
                     fmt::format("rank {} left during set-up. See its own output.", peer),
                     {peer}});
  }
  std::ranges::sort(missing);
  return missing;
}

void SetUpExchange::forget(std::uint64_t group) {
  const std::lock_guard lock(mutex_);
  std::erase_if(contributions_, [&](const auto& entry) { return entry.first.first == group; });
}

void SetUpExchange::on_contribution(int peer, WireReader& message) {
  const auto group = message.next<std::uint64_t>();
  add({group, peer}, message.next<std::string>());
}

void SetUpExchange::add(GroupMember from, std::string contribution) {
  const std::lock_guard lock(mutex_);
  contributions_[from].push_back(std::move(contribution));
}

}  // namespace tutti::detail
