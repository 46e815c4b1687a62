#include "core/control/ring.h"

#include <algorithm>
#include <cstdlib>

#include "core/base/ranks.h"

namespace tutti::detail {
namespace {

constexpr int kRingRadix = 4;

}  // namespace

Ring::Ring(int rank, const std::vector<int>& hosts)
    : rank_(rank), ranks_(all_ranks(static_cast<int>(hosts.size()))), places_(hosts.size()) {
  std::ranges::sort(ranks_, {}, [&](int peer) { return std::pair(hosts[peer], peer); });
  for (int place = 0; place < size(); ++place) places_[ranks_[place]] = place;
}

bool Ring::is_neighbour(int peer) const {
  if (peer == rank_) return false;
  int places = distance(rank_, peer);
  while (places % kRingRadix == 0) places /= kRingRadix;
  return places == 1 || is_complete();
}

int Ring::distance(int first, int second) const {
  const int places = std::abs(places_[first] - places_[second]);
  return std::min(places, size() - places);
}

int Ring::most_neighbours(int size) {
  if (size <= kLargestComplete) return size - 1;
  int count = 0;
  for (int farthest = size / 2; farthest > 0; farthest /= kRingRadix) count += 2;
  return count;
}

}  // namespace tutti::detail
