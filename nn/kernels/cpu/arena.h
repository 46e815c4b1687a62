#pragma once

#include <cstddef>
#include <cstdint>
#include <set>

namespace tutti::nn::detail {

/// Cuts blocks out of mapped segments. A request takes the smallest idle block that fits, and
/// leaves the rest of it idle. Idle neighbours merge. So a block serves any smaller size, and what
/// a long batch has left behind serves all shorter ones.
///
/// It has no lock.
class Arena {
 public:
  struct Block;

  /// Null if the system has no more memory.
  Block* take(std::size_t bytes);
  /// Never allocates.
  void give_back(Block* block);
  /// Hands all idle pages back to the system.
  void release();

  std::size_t mapped_bytes() const { return mapped_; }
  /// How many segments it has ever mapped.
  std::uint64_t mappings() const { return mappings_; }

 private:
  struct BySize {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    bool operator()(const Block* a, const Block* b) const;
    bool operator()(const Block* a, std::size_t size) const;
  };
  using IdleSet = std::set<Block*, BySize>;

  /// Unmaps idle segments, until at most `bytes` are mapped or none is left.
  void shrink_to(std::size_t bytes);
  Block* add_idle(std::byte* data, std::size_t size, std::uint64_t segment);
  Block* map_segment(std::size_t size);
  static void merge_with_next(Block* block);

  IdleSet idle_;
  std::size_t mapped_ = 0;
  std::size_t in_use_ = 0;
  std::size_t most_in_use_ = 0;
  std::uint64_t mappings_ = 0;
};

struct Arena::Block {
  std::byte* data = nullptr;
  std::size_t size = 0;
  std::uint64_t segment = 0;
  /// Its neighbours in the segment.
  Block* previous = nullptr;
  Block* next = nullptr;
  /// While it is in use: its node of the idle set. Empty while it is idle.
  IdleSet::node_type node = {};
};

}  // namespace tutti::nn::detail
