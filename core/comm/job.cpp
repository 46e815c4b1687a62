#include "core/comm/job.h"

#include <map>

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

AllGather Job::all_gather_in(const RankMap& rank_map) {
  return [this, rank_map](const std::string& mine) {
    return monitor_.all_gather(rank_map, mine, settings_.timeout);
  };
}

}  // namespace tutti::detail
