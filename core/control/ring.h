#pragma once

#include <vector>

namespace tutti::detail {

/// The shape of a job's control links, as one rank sees it.
///
/// The ranks stand in a ring, host by host. Each is the *neighbour* of those 1, 4, 16, ... places
/// away on either side, so it has about log₂ n links, and any rank is about as many hops away. A
/// host is one arc of the ring, so the others stay connected when it dies.
class Ring {
 public:
  /// Up to this many ranks, each is a neighbour of all.
  static constexpr int kLargestComplete = 8;

  /// `hosts` has a label for each rank of the job.
  Ring(int rank, const std::vector<int>& hosts);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(ranks_.size()); }
  bool is_complete() const { return size() <= kLargestComplete; }

  bool is_neighbour(int peer) const;
  /// In places, the shorter way round.
  int distance(int first, int second) const;
  /// The rank so many places before this one.
  int before(int places) const { return ranks_[(places_[rank_] + size() - places) % size()]; }

  /// No rank of a job of this size has more.
  static int most_neighbours(int size);

 private:
  int rank_;
  std::vector<int> ranks_;   ///< For each place.
  std::vector<int> places_;  ///< For each rank.
};

}  // namespace tutti::detail
