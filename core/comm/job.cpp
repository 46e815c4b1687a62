#include "core/comm/job.h"

#include <map>

#include "core/base/fail.h"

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
    return control_.set_up().all_gather(rank_map, mine, settings_.timeout);
  };
}

void Job::report_current_exception(const std::string& activity) {
  const auto blame_self = [&](ErrorKind kind, const std::string& cause) {
    return Error(kind, fmt::format("rank {} failed in {}\n{}", rank_, activity, cause), {rank_});
  };
  try {
    throw;
  } catch (const Error& error) {
    control_.failure().report(error.ranks().empty() ? blame_self(error.kind(), cause_of(error))
                                                    : error);
  } catch (...) {
    control_.failure().report(blame_self(ErrorKind::System, current_cause()));
  }
}

}  // namespace tutti::detail
