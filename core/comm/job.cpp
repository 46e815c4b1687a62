#include "core/comm/job.h"

#include <map>
#include <new>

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
  info.full_size = static_cast<int>(info.ranks.size());
}

AllGather Job::all_gather_in(const RankMap& rank_map) {
  return [this, rank_map](const std::string& mine) {
    return control_.set_up().all_gather(rank_map, mine, settings_.timeout);
  };
}

void Job::report_current_exception(const Call& call) noexcept {
  try {
    control_.failure().report_current_exception(describe(call));
  } catch (const std::bad_alloc&) {
    control_.failure().report_out_of_memory();
  }
}

}  // namespace tutti::detail
