#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "core/control/membership.h"

namespace tutti::detail {

/// An all-gather of a few bytes over the control links, with which groups and backends set
/// themselves up.
///
/// Any thread may call it, but only one at a time for each group id: a peer's contributions are
/// matched to the calls by their order.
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

 private:
  void add(GroupMember from, std::string contribution);
  /// The ranks that have yet to contribute, ascending. Fails the job if one of them never will.
  std::vector<int> find_missing(const RankMap& rank_map);

  ControlChannel& channel_;
  EventCount& events_;
  JobFailure& failure_;
  const Membership& membership_;

  std::mutex mutex_;
  std::map<GroupMember, std::deque<std::string>> contributions_;
};

}  // namespace tutti::detail
