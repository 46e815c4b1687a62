#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/transport/call.h"
#include "core/transport/message_batch.h"
#include "core/transport/slices.h"
#include "core/transport/task.h"

namespace tutti::detail {

inline constexpr int kTreeRadix = 16;

/// Collectives of a large group, in which a rank has O(log n) partners: recursive halving and
/// doubling, generalised to `kTreeRadix` partners in each step and to any number of ranks.
///
/// Ranks 0-15, 16-31, ... form *nodes*, 16 nodes form a node of the next level, and so on up to the
/// whole group. The last node of a level may be short. Each node is a subtree of the summation
/// tree, so the order of summation is kept.
///
/// Invariant: a node's data is dealt out to its ranks in slices, in rank order. One step *up* moves
/// it from the slices of the children to those of their parent, whose ranks each combine what they
/// get from the children. One step *down* copies it back, until each rank has all. Slices shrink
/// sixteenfold at each level, so all steps together move little more than the first.
class TreeAlgorithms {
 public:
  /// No slice is shorter, unless it is a rank's own block. So only a node's first rank holds a
  /// small message, which goes up and down a plain tree.
  static constexpr std::size_t kSmallestSlice = 16 << 10;

  TreeAlgorithms(Streams& streams, std::size_t chunk_bytes);

  static bool can_run(const Call& call);
  Task run(const Call& call);

 private:
  struct Node;

  Node node_of(int rank, int span) const;
  /// Combines all ranks' `input`, and writes this rank's slice of the result to `result`.
  Task go_up(const Call& call, std::span<const std::byte> input, std::byte* result);
  /// Fills in `data`, of which this rank has its own slice.
  Task go_down(std::span<std::byte> data);
  Task move();

  Task run_on_part(const Call& call, std::span<std::byte> part);
  Task run_on_blocks(const Call& call, Extent part);

  Streams& streams_;
  MessageBatch batch_;
  std::size_t chunk_bytes_;
  /// The length of the data that goes through the tree now.
  std::size_t bytes_ = 0;
  /// Whether that is one block for each rank.
  bool has_blocks_ = false;
  std::vector<std::byte> staged_;
  std::vector<std::byte> inbox_;
  std::vector<std::byte> partial_;
};

}  // namespace tutti::detail
