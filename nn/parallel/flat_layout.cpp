#include "nn/parallel/flat_layout.h"

#include <algorithm>

#include "nn/tensor/launch.h"

namespace tutti::nn::detail {

FlatLayout::FlatLayout(std::vector<NamedTensor> parameters, int rank, int ranks, bool shards)
    : parameters_(std::move(parameters)),
      device_(parameters_.empty() ? Device() : parameters_.front().tensor.device()),
      rank_(rank),
      ranks_(ranks),
      shards_(shards),
      places_(parameters_.size()) {}

void FlatLayout::put(std::size_t index, Place place) {
  places_[index] = place;
  flats_[place.flat].members.push_back(index);
}

bool FlatLayout::is_averaged(std::size_t index) const {
  return places_[index] && flats_[places_[index]->flat].is_trained;
}

Slice FlatLayout::slice_of_rank(std::size_t index, int rank) const {
  const std::int64_t count = parameter(index).numel;
  if (!is_sharded(index)) return {0, count};
  const auto [flat, offset] = *places_[index];
  const std::int64_t shard = flats_[flat].size / ranks_;
  const std::int64_t first = std::clamp<std::int64_t>(rank * shard - offset, 0, count);
  return {first, std::clamp<std::int64_t>((rank + 1) * shard - offset, 0, count) - first};
}

Tensor FlatLayout::shard_of(const Tensor& whole) const {
  const std::int64_t shard = whole.numel() / ranks_;
  return flat_view(whole, rank_ * shard, shard);
}

Tensor FlatLayout::within_whole(const Tensor& whole, std::size_t index) const {
  const TensorState& state = parameter(index);
  return view_of(whole, state.shape, state.strides,
                 state_of(whole).offset + places_[index]->offset);
}

Tensor FlatLayout::within_shard(const Tensor& shard, std::size_t index) const {
  const Slice own = slice(index);
  return flat_view(shard, places_[index]->offset + own.first - rank_ * shard.numel(), own.count);
}

void FlatLayout::point_into(const Tensor& weights, std::size_t index) const {
  Storage& storage = *parameter(index).storage;
  storage.fill = nullptr;
  storage.memory = std::shared_ptr<void>(state_of(weights).storage->memory,
                                         data_of(weights) + places_[index]->offset);
}

bool FlatLayout::any_gradient(const Flat& flat) const {
  return std::ranges::any_of(flat.members, [&](auto index) { return parameter(index).has_grad; });
}

void FlatLayout::zero_missing_gradients(const Flat& flat) const {
  for (const std::size_t index : flat.members) {
    if (!parameter(index).has_grad) fill_into(within_whole(flat.gradients, index), 0);
  }
}

}  // namespace tutti::nn::detail
