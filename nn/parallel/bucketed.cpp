#include "nn/parallel/bucketed.h"

#include <algorithm>
#include <utility>

#include "core/comm/fused_update.h"
#include "core/comm/traits.h"
#include "nn/parallel/checks.h"
#include "nn/tensor/kernel_batch.h"
#include "nn/tensor/launch.h"

namespace tutti::nn::detail {

BucketedReplica::BucketedReplica(std::shared_ptr<Module> module, const Communicator& group,
                                 const DdpOptions& options, CallSite site)
    : Replica(std::move(module), group, options, site),
      shards_(options.shard != Shard::None && group.size() > 1),
      // Over a network it is better to start the reduce-scatter during the backward pass.
      fuses_(shards_ && !hook_ && mean().fits_collectives() &&
             tutti::detail::traits_of(group, layout_.device()).prefers_fused_updates),
      reducer_indices_(layout_.parameters().size()),
      marked_(layout_.parameters().size()) {
  make_buckets();
  share_weights();
}

void BucketedReplica::make_buckets() {
  std::vector<GradientInfo> gradients;
  for (std::size_t index = 0; index < layout_.parameters().size(); ++index) {
    const auto& [name, tensor] = layout_.parameters()[index];
    reducer_indices_[index] = gradients.size();
    if (tensor.requires_grad())
      gradients.push_back({name, static_cast<std::size_t>(tensor.numel())});
  }
  // Such a layer's collectives come between the buckets', at points that ranks need not agree on.
  const bool needs_own_group = group().size() > 1 && !synchronised_layer(module()).empty();
  reducer_ = std::make_shared<GradientReducer>(
      needs_own_group ? group().split(0, 0, call()) : group(), std::move(gradients),
      ReducerOptions{.bucket_bytes = options().bucket_bytes,
                     .find_unused_parameters = options().find_unused_parameters,
                     .static_graph = options().static_graph,
                     .comm_hook = [this](const auto& bucket) { return start_exchange(bucket); },
                     .device = layout_.device(),
                     // The hook sees to virtual ranks.
                     .virtual_ranks = group().size()},
      call().site);

  layout_.flats().resize(reducer_->bucket_count());
  for (std::size_t bucket = 0; bucket < layout_.flats().size(); ++bucket) {
    Flat& flat = layout_.flats()[bucket];
    flat.size = static_cast<std::int64_t>(reducer_->bucket(bucket).count());
    flat.gradients = borrow(reducer_->bucket(bucket), {flat.size}, reducer_);
    flat.gradient_shard = layout_.shard_of(flat.gradients);
  }
  for (std::size_t index = 0; index < layout_.parameters().size(); ++index) {
    if (!parameter(index).requires_grad) continue;
    const auto [bucket, offset] = reducer_->place(reducer_indices_[index]);
    layout_.put(index, {bucket, static_cast<std::int64_t>(offset)});
    parameter(index).grad = layout_.within_whole(layout_.flats()[bucket].gradients, index);
  }
}

void BucketedReplica::share_weights() {
  if (group().size() == 1) return;
  for (Flat& flat : shards_ ? std::span(layout_.flats()) : std::span<Flat>()) {
    const auto memory = std::make_shared<Buffer<float>>(
        group().allocate<float>(flat.size, layout_.device(), call()));
    flat.weights = borrow(*memory, {flat.size}, memory);
    flat.weight_shard = layout_.shard_of(flat.weights);
    for (const std::size_t index : flat.members) {
      if (group().is_main())
        copy_into(layout_.within_whole(flat.weights, index), layout_.parameters()[index].tensor);
      layout_.point_into(flat.weights, index);
    }
  }
  for (std::size_t index = 0; index < layout_.parameters().size(); ++index) {
    Storage& storage = *parameter(index).storage;
    if (storage.fill && !group().is_main()) storage.fill = [](std::span<float>) {};
    group().broadcast(memory_of(layout_.parameters()[index].tensor), 0, call(index));
  }
}

// Gradients.

void BucketedReplica::prepare_pass() {
  check_unconsumed();
  for (Flat& flat : layout_.flats()) {
    // As without sharding, a pass adds to the whole mean that an earlier one has left.
    if (shards_ && flat.stage != Stage::Local && layout_.any_gradient(flat)) {
      average(flat);
      group().all_gather(flat.gradient_shard, flat.gradients, call());
    }
    flat.stage = Stage::Local;
  }
  if (joining_ && step().pass_syncs()) give_notice(Activity::ShareGradients);
}

void BucketedReplica::gradient_ready(std::size_t index) {
  if (!step().pass_starts_early()) return;
  marked_[index] = true;
  reducer_->mark_ready(reducer_indices_[index]);
}

void BucketedReplica::exchange_gradients() {
  for (std::size_t index = 0; index < layout_.parameters().size(); ++index) {
    const bool is_marked = marked_[index];
    marked_[index] = false;
    if (parameter(index).has_grad && !is_marked) reducer_->mark_ready(reducer_indices_[index]);
  }
  reducer_->wait();
  for (std::size_t index = 0; index < layout_.parameters().size(); ++index) {
    parameter(index).has_grad = layout_.has_place(index) && reducer_->used(reducer_indices_[index]);
  }
}

Exchange BucketedReplica::start_exchange(const GradientBucket& bucket) {
  Flat& flat = layout_.flats()[bucket.index];
  flat.stage = fuses_ ? Stage::Deferred : Stage::Averaged;
  if (hook_) return hook_(bucket);
  if (fuses_) return {};
  const View result = memory_of(shards_ ? flat.gradient_shard : flat.gradients);
  VirtualMean& mean = this->mean();
  return {shards_ ? mean.start_reduce_scatter(bucket.index, bucket.data, result, bucket.options)
                  : mean.start_all_reduce(bucket.index, bucket.data, bucket.options),
          [&mean, result] { mean.finish(result); }};
}

void BucketedReplica::average(Flat& flat) {
  if (flat.stage != Stage::Deferred) return;
  group().reduce_scatter(flat.gradients, flat.gradient_shard, mean().op(),
                         call(&flat - layout_.flats().data()));
  mean().finish(memory_of(flat.gradient_shard));
  flat.stage = Stage::Averaged;
}

void BucketedReplica::check_unconsumed() const {
  for (const Flat& flat : layout_.flats()) {
    if (flat.stage == Stage::Consumed && layout_.any_gradient(flat)) {
      fail(ErrorKind::InvalidState,
           "the optimizer's fused step has used up the gradients. Call zero_grad() before the next "
           "backward pass, and whole_grad() or clip_grad_norm() before the step.");
    }
  }
}

void BucketedReplica::check_exchanged() const {
  Replica::check_exchanged();
  check_unconsumed();
}

Tensor BucketedReplica::gradient_slice(std::size_t index) {
  average(layout_.flat_of(index));
  const Slice own = slice(index);
  return flat_view(parameter(index).grad, own.first, own.count);
}

// Weights.

Tensor BucketedReplica::read_weights(std::size_t index) {
  check_intact();
  return layout_.parameters()[index].tensor.detach();
}

void BucketedReplica::write_weights(std::size_t index, const Tensor& whole) {
  layout_.parameters()[index].tensor.copy_(whole);
}

void BucketedReplica::update(std::span<const ParameterUpdate> updates) {
  KernelBatch batch;
  if (!shards_) {
    for (const ParameterUpdate& update : updates) update_slice(batch, update);
    batch.run();
    return;
  }
  std::vector<std::vector<const ParameterUpdate*>> by_flat(layout_.flats().size());
  for (const ParameterUpdate& update : updates) {
    by_flat[layout_.place(state_of(update.parameter).index).flat].push_back(&update);
  }
  step().all_or_broken("an optimizer's step failed with only some of the weights updated", [&] {
    std::vector<Work> gathers;
    for (std::size_t bucket = 0; bucket < layout_.flats().size(); ++bucket) {
      Flat& flat = layout_.flats()[bucket];
      if (by_flat[bucket].empty()) continue;
      // Gradients that this optimizer leaves alone may be another's, and must survive.
      const bool covers_all = std::ssize(by_flat[bucket]) ==
                              std::ranges::count_if(flat.members, [&](std::size_t index) {
                                return parameter(index).has_grad;
                              });
      if (flat.stage == Stage::Deferred && covers_all) {
        update_fused(flat, by_flat[bucket]);
        continue;
      }
      for (const ParameterUpdate* update : by_flat[bucket]) update_slice(batch, *update);
      // A launch for each bucket, so that its weights travel while the next is updated.
      batch.run();
      gathers.push_back(group().all_gather_async(flat.weight_shard, flat.weights, call(bucket)));
    }
    for (Work& gather : gathers) gather.wait();
  });
}

void BucketedReplica::update_slice(KernelBatch& batch, const ParameterUpdate& update) {
  const std::size_t index = state_of(update.parameter).index;
  const Slice own = slice(index);
  const Tensor gradients = gradient_slice(index);
  update.apply(batch, {0, own.count}, data_of(update.parameter) + own.first, data_of(gradients));
}

void BucketedReplica::update_fused(Flat& flat, const std::vector<const ParameterUpdate*>& updates) {
  struct Segment {
    std::int64_t begin;
    std::int64_t end;
    const ParameterUpdate* update;
  };
  std::vector<Segment> segments;
  for (const ParameterUpdate* update : updates) {
    const std::size_t index = state_of(update->parameter).index;
    const Slice own = slice(index);
    const std::int64_t begin = layout_.place(index).offset + own.first;
    if (own.count > 0) segments.push_back({begin, begin + own.count, update});
  }
  std::ranges::sort(segments, {}, &Segment::begin);

  float* const weights = data_of(flat.weights);
  const auto update_tile = [&](std::size_t tile, std::span<const float> gradients) {
    const auto first = static_cast<std::int64_t>(tile);
    const std::int64_t last = first + std::ssize(gradients);
    Tensor means;
    if (!mean().is_plain()) {
      means = tensor(gradients, {last - first});
      mean().finish(memory_of(means));
      gradients = memory_of(means).as<float>();
    }
    KernelBatch batch;
    for (auto segment = std::ranges::upper_bound(segments, first, {}, &Segment::end);
         segment != segments.end() && segment->begin < last; ++segment) {
      const std::int64_t begin = std::max(first, segment->begin);
      segment->update->apply(batch, {begin - segment->begin, std::min(last, segment->end) - begin},
                             weights + begin, gradients.data() + (begin - first));
    }
    batch.run();
  };
  flat.stage = Stage::Consumed;
  tutti::detail::reduce_update_gather(group(), flat.gradients, flat.weights, mean().op(),
                                      std::cref(update_tile), call(&flat - layout_.flats().data()));
}

std::shared_ptr<Replica> make_bucketed(std::shared_ptr<Module> module, const Communicator& group,
                                       const DdpOptions& options, CallSite site) {
  return std::make_shared<BucketedReplica>(std::move(module), group, options, site);
}

}  // namespace tutti::nn::detail
