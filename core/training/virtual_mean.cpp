#include "core/training/virtual_mean.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/comm/traits.h"
#include "core/device/device.h"
#include "core/reduce/reduce.h"

namespace tutti::detail {
namespace {

/// In the tree over `ranks` leaves, where each left subtree has a power of two of them.
bool are_siblings(Block left, Block right, int ranks) {
  return left.first % (2 * left.count) == 0 && (right.count == left.count || right.end() == ranks);
}

bool do_blocks_fit_collectives(int ranks, const Communicator& group, Device device) {
  const int size = group.size();
  if (size == 1 || ranks == 0) return true;
  return ranks % size == 0 && std::has_single_bit(static_cast<unsigned>(ranks / size)) &&
         (size == 2 || traits_of(group, device).sums_in_tree_order);
}

}  // namespace

VirtualMean::Kernels VirtualMean::host_kernels() {
  const auto add = [](View left, View right) {
    auto* const sum = static_cast<std::byte*>(right.data());
    const std::array<const std::byte*, 2> terms = {static_cast<std::byte*>(left.data()), sum};
    reduce({right.dtype(), Op::Sum}, terms, {&sum, 1}, right.count());
  };
  return {[](std::size_t bytes) { return detail::allocate(Device::cpu(), bytes); }, add,
          detail::divide};
}

VirtualMean::VirtualMean(int ranks, Communicator group, Device device, Kernels kernels)
    : ranks_(ranks > 0 ? ranks : group.size()),
      group_(std::move(group)),
      device_(device),
      kernels_(std::move(kernels)),
      block_(block_of(group_.rank(), group_.size(), ranks_)),
      fits_collectives_(do_blocks_fit_collectives(ranks, group_, device)) {
  for (int process = 0; process < group_.size() && !fits_collectives_; ++process) {
    Forest& forest = plan_.emplace_back();
    const Block block = block_of(process, group_.size(), ranks);
    for (int rank = block.first; rank < block.end(); ++rank) graft(forest, {{rank, 1}});
  }
}

void VirtualMean::graft(Forest& forest, Subtree right) const {
  while (!forest.empty() && are_siblings(forest.back().ranks, right.ranks, ranks_)) {
    const Subtree& left = forest.back();
    if (right.sum.count() > 0) kernels_.add(left.sum, right.sum);
    right.ranks = {left.ranks.first, left.ranks.count + right.ranks.count};
    forest.pop_back();
  }
  forest.push_back(std::move(right));
}

VirtualMean::Subtree VirtualMean::allocate(Block ranks, std::size_t count, DType dtype) const {
  const std::shared_ptr<void> memory = kernels_.allocate(count * size_of(dtype));
  return {ranks, View(memory.get(), count, dtype, device_), memory};
}

void VirtualMean::add(std::size_t bucket, int turn, View gradients) {
  sums_.resize(std::max(sums_.size(), bucket + 1));
  Forest& forest = sums_[bucket];
  if (turn == 0) forest.clear();
  graft(forest, {{block_.first + turn, 1}, gradients});
  if (turn + 1 == block_.count) return;
  forest.back() = allocate(forest.back().ranks, gradients.count(), gradients.dtype());
  copy(gradients, forest.back().sum);
}

Work VirtualMean::start_reduce_scatter(std::size_t bucket, View gradients, View shard,
                                       const CallOptions& options) {
  if (fits_collectives_) return group_.reduce_scatter_async(gradients, shard, op(), options);
  finish_trees(bucket, shard, options);
  return {};
}

Work VirtualMean::start_all_reduce(std::size_t bucket, View gradients, const CallOptions& options) {
  if (group_.size() == 1) return {};
  if (fits_collectives_) return group_.all_reduce_async(gradients, op(), options);
  const std::size_t count = gradients.count() / group_.size();
  const View shard = gradients.slice(group_.rank() * count, count);
  finish_trees(bucket, shard, options);
  return group_.all_gather_async(shard, gradients, options);
}

void VirtualMean::finish(View result) const {
  if (fits_collectives_ && !is_plain()) kernels_.divide(result, ranks_);
}

/// In round r, each process that has an r-th partial sum sends every other process its shard of it.
void VirtualMean::finish_trees(std::size_t bucket, View shard, const CallOptions& options) {
  const Forest own = std::exchange(sums_.at(bucket), {});
  const std::size_t count = shard.count();
  std::vector<Subtree> pieces;
  for (std::size_t round = 0;; ++round) {
    std::vector<std::size_t> due;
    due.reserve(plan_.size());
    for (const Forest& forest : plan_) due.push_back(round < forest.size() ? count : 0);
    const auto senders = static_cast<std::size_t>(
        std::ranges::count_if(plan_, [&](const Forest& forest) { return round < forest.size(); }));
    if (senders == 0) break;

    const Subtree incoming = allocate({}, senders * count, shard.dtype());
    const bool sends = round < own.size();
    const std::vector<std::size_t> sent(plan_.size(), sends ? count : 0);
    group_.all_to_all_uneven(sends ? own[round].sum : shard.slice(0, 0), sent, incoming.sum, due,
                             options);
    std::size_t place = 0;
    for (const Forest& forest : plan_) {
      if (round >= forest.size()) continue;
      pieces.push_back(
          {forest[round].ranks, incoming.sum.slice(place++ * count, count), incoming.memory});
    }
  }
  std::ranges::sort(pieces, {}, [](const Subtree& piece) { return piece.ranks.first; });
  Forest tree;
  for (Subtree& piece : pieces) graft(tree, std::move(piece));
  copy(tree.front().sum, shard);
  kernels_.divide(shard, ranks_);
}

}  // namespace tutti::detail
