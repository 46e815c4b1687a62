#pragma once

#include <cstdint>
#include <vector>

namespace tutti::detail {

/// Maps a group's ranks to those of the whole job.
struct RankMap {
  /// The same on all its ranks, and different for each group of a job. 0 for the whole job.
  std::uint64_t id = 0;
  int rank = 0;
  /// For each of the group's ranks, its rank in the whole job.
  std::vector<int> members;

  int size() const { return static_cast<int>(members.size()); }
};

}  // namespace tutti::detail
