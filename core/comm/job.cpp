#include "core/comm/job.h"

#include <map>

#include "core/comm/group.h"

namespace tutti::detail {

void number_hosts(JobInfo& info) {
  std::map<int, int> numbers;
  std::vector<int> sizes(info.ranks.size());
  for (RankInfo& rank : info.ranks) {
    rank.host = numbers.try_emplace(rank.host, numbers.size()).first->second;
    rank.local_rank = sizes[rank.host]++;
  }
  for (RankInfo& rank : info.ranks) rank.local_size = sizes[rank.host];
  info.hosts = static_cast<int>(numbers.size());
}

AllGather Job::all_gather_in(const Roster& roster) {
  return [this, roster](const std::string& mine) {
    return monitor_.all_gather(roster, mine, settings_.timeout);
  };
}

void Job::add(Group& group) {
  const std::lock_guard lock(mutex_);
  groups_.push_back(&group);
  has_several_groups_ = groups_.size() > 1;
}

void Job::remove(Group& group) {
  const std::lock_guard lock(mutex_);
  std::erase(groups_, &group);
  has_several_groups_ = groups_.size() > 1;
}

bool Job::advance_others(const Group& waiting) {
  if (!has_several_groups_.load(std::memory_order_relaxed)) return false;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  bool has_moved = false;
  for (Group* group : groups_) {
    if (group != &waiting) has_moved |= group->try_advance();
  }
  return has_moved;
}

}  // namespace tutti::detail
