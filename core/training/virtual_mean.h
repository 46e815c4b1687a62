#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include <tutti/comm.h>

#include "core/base/internal.h"
#include "core/training/virtual_ranks.h"

namespace tutti::detail {

/// Averages buckets of gradients over virtual ranks, in the order in which a collective would sum
/// that many real ones.
///
/// A process adds up its block as far as the summation tree allows, which leaves one partial sum
/// for each largest subtree in the block. Where every block is one subtree of the same size, an
/// ordinary collective finishes the tree. Otherwise the owner of each shard does.
class TUTTI_INTERNAL VirtualMean {
 public:
  /// What it needs of the device that holds the buckets.
  struct Kernels {
    std::function<std::shared_ptr<void>(std::size_t bytes)> allocate;
    /// Makes `right` the sum of both.
    std::function<void(View left, View right)> add;
    std::function<void(View sum, int count)> divide;
  };
  static Kernels host_kernels();

  /// With 0 `ranks` there are none, and a collective may sum the processes in any order.
  VirtualMean(int ranks, Communicator group, Device device, Kernels kernels);

  Block block() const { return block_; }
  /// Whether the ranks are the processes, so that nothing here is needed.
  bool is_plain() const { return fits_collectives_ && block_.count == 1; }
  /// Whether a collective with `op`, followed by `finish`, gives the mean.
  bool fits_collectives() const { return fits_collectives_; }
  Op op() const { return is_plain() ? Op::Mean : Op::Sum; }

  /// Takes a bucket's gradients of each of the block's ranks in turn, and may overwrite them. Those
  /// of the last must stay until the bucket is averaged.
  void add(std::size_t bucket, int turn, View gradients);

  // Collective. `gradients` are those of the last turn, and `shard` may lie in them.
  Work start_reduce_scatter(std::size_t bucket, View gradients, View shard,
                            const CallOptions& options);
  Work start_all_reduce(std::size_t bucket, View gradients, const CallOptions& options);
  /// Once that work is done: turns its result into the mean.
  void finish(View result) const;

 private:
  struct Subtree {
    Block ranks;
    View sum = {};
    std::shared_ptr<void> memory = {};
  };
  using Forest = std::vector<Subtree>;

  /// Appends `right`, after joining it with the subtrees before it as far as they are its siblings.
  void graft(Forest& forest, Subtree right) const;
  Subtree allocate(Block ranks, std::size_t count, DType dtype) const;
  void finish_trees(std::size_t bucket, View shard, const CallOptions& options);

  int ranks_;
  Communicator group_;
  Device device_;
  Kernels kernels_;
  Block block_;
  bool fits_collectives_;
  /// For each process, the subtrees of its block. They have no sums.
  std::vector<Forest> plan_;
  /// For each bucket.
  std::vector<Forest> sums_;
};

}  // namespace tutti::detail
