#include "nn/parallel/unit_weights.h"

#include <algorithm>

#include "nn/tensor/launch.h"

namespace tutti::nn::detail {

void wait_for_unit(Work& work) {
  try {
    work.wait();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Mismatch) throw;
    throw Error(error.kind(),
                std::string(error.what()) +
                    "\nUnder Shard::Full all ranks run the same units in the same order. Keep a "
                    "branch inside one unit (DdpOptions::is_unit), and give a rank that runs short "
                    "empty batches. Ranks must also agree on any recompute around a unit.",
                error.ranks());
  }
}

UnitWeights::UnitWeights(FlatLayout& layout, const Communicator& group, const CallOptions& options,
                         std::function<bool()> is_extra_pass)
    : layout_(layout),
      group_(group),
      options_(options),
      is_extra_pass_(std::move(is_extra_pass)),
      units_(layout.flats().size()) {
  for (const Flat& flat : layout_.flats()) largest_unit_ = std::max(largest_unit_, flat.size);
  for (std::size_t unit = 0; unit < units_.size(); ++unit) scatter(unit);
}

CallOptions UnitWeights::call(std::size_t unit) const {
  return {.tag = options_.tag + unit, .site = options_.site};
}

// Only here does rank 0 bring a unit's deferred parameters into being; no other rank ever does.
void UnitWeights::scatter(std::size_t unit) {
  Flat& flat = layout_.flats()[unit];
  const Tensor whole = workspace(group_.is_main() ? flat.size : 0);
  fill_into(whole, 0);
  for (const std::size_t index : flat.members) {
    const auto& [name, parameter] = layout_.parameters()[index];
    if (group_.is_main()) copy_into(layout_.within_whole(whole, index), parameter);
    state_of(parameter).grad = {};
    storage(index).memory = nullptr;
    storage(index).fill = nullptr;
    storage(index).when_absent = fmt::format(
        "{} is sharded, and whole only while its module runs inside a live wrapper. Compute with "
        "it inside nn::with_whole, as for a weight penalty, or let DdpOptions::is_unit name a "
        "module that covers all its uses. whole() only reads it, and passes no gradient.",
        name);
  }
  flat.weight_shard = empty({flat.size / group_.size()}, DType::Float32, layout_.device());
  if (flat.is_trained) {
    flat.gradient_shard = zeros(flat.weight_shard.shape(), DType::Float32, layout_.device());
  }
  group_.scatter(whole, flat.weight_shard, 0, call(unit));
}

Tensor UnitWeights::workspace(std::int64_t size) const {
  const std::int64_t asked = size * 4 >= largest_unit_ ? largest_unit_ : size;
  return flat_view(empty({asked}, DType::Float32, layout_.device()), 0, size);
}

void UnitWeights::prefetch(UnitList units) {
  for (const std::size_t unit : units) {
    Flat& flat = layout_.flats()[unit];
    if (flat.weights.defined()) continue;
    if (is_extra_pass_()) give_notice(static_cast<std::int64_t>(unit));
    flat.weights = workspace(flat.size);
    units_[unit].gather = group_.all_gather_async(flat.weight_shard, flat.weights, call(unit));
  }
}

std::int64_t UnitWeights::give_notice(std::int64_t unit) {
  group_.all_reduce({&unit, 1}, Op::Max, call(units_.size()));
  return unit;
}

void UnitWeights::end_extra_pass(bool has_made_it) {
  for (std::int64_t unit = give_notice(-1); unit >= 0 && !has_made_it; unit = give_notice(-1)) {
    const Flat& flat = layout_.flats()[unit];
    const Tensor whole = workspace(flat.size);
    Work gather = group_.all_gather_async(flat.weight_shard, whole, call(unit));
    wait_for_unit(gather);
  }
  drop_prefetched();
}

void UnitWeights::drop_prefetched() {
  for (std::size_t unit = 0; unit < units_.size(); ++unit) {
    Flat& flat = layout_.flats()[unit];
    if (units_[unit].holders > 0 || !flat.weights.defined()) continue;
    wait_for_unit(units_[unit].gather);
    flat.weights = {};
  }
}

void UnitWeights::hold(UnitList units, const std::shared_ptr<Scope>& scope) {
  prefetch(units);
  for (const std::size_t unit : units) wait_for_unit(units_[unit].gather);
  for (const std::size_t unit : units) {
    if (units_[unit].holders++ > 0) continue;
    const Flat& flat = layout_.flats()[unit];
    for (const std::size_t index : flat.members) {
      layout_.point_into(flat.weights, index);
      storage(index).scope = scope;
    }
  }
}

void UnitWeights::let_go(UnitList units) {
  for (const std::size_t unit : units) {
    if (--units_[unit].holders > 0) continue;
    Flat& flat = layout_.flats()[unit];
    for (const std::size_t index : flat.members) {
      storage(index).memory = nullptr;
      storage(index).scope = nullptr;
      storage(index).exposed_hash.reset();
    }
    flat.weights = {};
  }
}

std::uint64_t UnitWeights::count_changes(UnitList units) {
  std::uint64_t changes = 0;
  for (const std::size_t unit : units) {
    for (const std::size_t index : layout_.flats()[unit].members) {
      if (take_lost_write(storage(index))) ++storage(index).version;
      changes += storage(index).version;
    }
  }
  return changes;
}

}  // namespace tutti::nn::detail
