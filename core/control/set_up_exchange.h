#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/control/membership.h"

namespace tutti::detail {

/// An all-gather of a few bytes over the control channel, with which groups and backends set
/// themselves up. The group's first rank collects the contributions, and announces them together.
///
/// Any thread may call it, but only one at a time for each group id: the ranks' calls are matched
/// by their order.
class SetUpExchange {
 public:
  SetUpExchange(ControlChannel& channel, EventCount& events, JobFailure& failure,
                const Membership& membership)
      : channel_(channel), events_(events), failure_(failure), membership_(membership) {}

  /// Blocks, and throws the job's failure if a rank is lost or late.
  std::vector<std::string> all_gather(const RankMap& rank_map, const std::string& mine,
                                      Seconds timeout);
  /// Drops what is kept for a group that this rank has left.
  void forget(std::uint64_t group);

  void on_contribution(int peer, WireReader& message);
  void on_gathered(WireReader& message);

 private:
  /// A group's current or next call.
  struct Round {
    std::uint64_t number = 0;
    // On the first rank.
    std::map<int, std::string> contributions = {};
    bool is_overdue = false;
    // On the others.
    std::optional<std::vector<std::string>> result = {};
  };

  std::vector<std::string> collect(const RankMap& rank_map, const std::string& mine,
                                   Seconds timeout);
  std::vector<std::string> contribute(const RankMap& rank_map, const std::string& mine,
                                      Seconds timeout);
  /// Fails the job if one of the `awaited` ranks has left, or if they are late.
  void check(std::uint64_t group, std::vector<int> awaited, bool is_late, Seconds timeout);

  ControlChannel& channel_;
  EventCount& events_;
  JobFailure& failure_;
  const Membership& membership_;

  std::mutex mutex_;
  std::map<std::uint64_t, Round> rounds_;
};

}  // namespace tutti::detail
