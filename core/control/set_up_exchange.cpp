#include "core/control/set_up_exchange.h"

#include <algorithm>

#include "core/base/fail.h"
#include "core/base/interruption.h"
#include "core/base/ranks.h"
#include "core/base/stopwatch.h"

namespace tutti::detail {
namespace {

constexpr Seconds kSetUpPoll(0.25);
/// The others outwait the first rank, which knows who is missing.
constexpr Seconds kCollectorsMargin(2);

}  // namespace

std::vector<std::string> SetUpExchange::all_gather(const RankMap& rank_map, const std::string& mine,
                                                   Seconds timeout) {
  if (rank_map.size() == 1) return {mine};
  return rank_map.rank == 0 ? collect(rank_map, mine, timeout)
                            : contribute(rank_map, mine, timeout);
}

std::vector<std::string> SetUpExchange::collect(const RankMap& rank_map, const std::string& mine,
                                                Seconds timeout) {
  std::vector<int> missing(rank_map.members.begin() + 1, rank_map.members.end());
  for (Stopwatch waited;;) {
    const std::uint64_t seen = events_.count();
    // Read first: if all contributions came before the failure, this exchange succeeds.
    const bool had_failed = failure_.has_happened();
    std::unique_lock lock(mutex_);
    Round& round = rounds_[rank_map.id];
    std::erase_if(missing, [&](int peer) { return round.contributions.contains(peer); });
    if (missing.empty()) {
      round.contributions[channel_.rank()] = mine;
      std::vector<std::string> all;
      all.reserve(rank_map.size());
      for (const int peer : rank_map.members) all.push_back(std::move(round.contributions[peer]));
      round = {round.number + 1};
      channel_.announce(pack(Topic::Gathered, rank_map.id, all));
      return all;
    }
    if (had_failed) throw Error(failure_.error());
    check(rank_map.id, missing, round.is_overdue || waited.elapsed() > timeout, timeout);
    lock.unlock();
    events_.wait(seen, std::min(kSetUpPoll, timeout));
    check_interruption();
  }
}

std::vector<std::string> SetUpExchange::contribute(const RankMap& rank_map, const std::string& mine,
                                                   Seconds timeout) {
  const int collector = rank_map.members.front();
  std::unique_lock lock(mutex_);
  const std::uint64_t number = rounds_[rank_map.id].number;
  lock.unlock();
  const auto message = [&](bool is_overdue) {
    return pack(Topic::Contribution, rank_map.id, number, is_overdue, mine);
  };
  channel_.route(collector, message(false));

  bool may_be_lost = !channel_.is_complete();
  bool has_complained = false;
  for (Stopwatch stopwatch;;) {
    const std::uint64_t seen = events_.count();
    const bool had_failed = failure_.has_happened();
    const Seconds waited = stopwatch.elapsed();
    lock.lock();
    if (Round& round = rounds_[rank_map.id]; round.result)
      return *std::exchange(round, {number + 1}).result;
    if (had_failed) throw Error(failure_.error());
    check(rank_map.id, {collector}, waited > timeout + kCollectorsMargin, timeout);
    lock.unlock();

    // A rank on the way may have left, or be frozen. An announcement gets past it, at a price.
    if (may_be_lost &&
        (waited > timeout / 2 || (waited > kSetUpPoll && channel_.has_anyone_left()))) {
      channel_.announce_to(collector, message(false));
      may_be_lost = false;
    }
    if (waited > timeout && !std::exchange(has_complained, true))
      channel_.route(collector, message(true));
    events_.wait(seen, std::min(kSetUpPoll, timeout / 4));
    check_interruption();
  }
}

/// The collector announces the result before it departs, and the others cannot get past this call
/// without it. No message can arrive while the caller holds the lock. So what is missing from a
/// rank that has departed will never come.
void SetUpExchange::check(std::uint64_t group, std::vector<int> awaited, bool is_late,
                          Seconds timeout) {
  if (const std::optional<int> peer = membership_.first_departed(group, awaited)) {
    failure_.report({membership_.departure_kind(),
                     fmt::format("rank {} left during set-up. See its own output.", *peer),
                     {*peer}});
  }
  if (!is_late) return;
  std::ranges::sort(awaited);
  failure_.report({ErrorKind::Timeout,
                   fmt::format("{} did not finish set-up within {:g} s. To wait longer, raise "
                               "TUTTI_TIMEOUT.",
                               name_ranks(awaited), timeout.count()),
                   awaited});
}

void SetUpExchange::forget(std::uint64_t group) {
  const std::lock_guard lock(mutex_);
  rounds_.erase(group);
}

void SetUpExchange::on_contribution(int peer, WireReader& message) {
  const auto group = message.next<std::uint64_t>();
  const auto number = message.next<std::uint64_t>();
  const std::lock_guard lock(mutex_);
  if (number > 0 && !rounds_.contains(group)) return;
  Round& round = rounds_[group];
  if (number != round.number) return;  // It came twice.
  round.is_overdue |= message.next<bool>();
  message.get(round.contributions[peer]);
}

void SetUpExchange::on_gathered(WireReader& message) {
  const auto group = message.next<std::uint64_t>();
  const std::lock_guard lock(mutex_);
  if (const auto entry = rounds_.find(group); entry != rounds_.end())
    entry->second.result = message.next<std::vector<std::string>>();
}

}  // namespace tutti::detail
