// Clipping by the global norm, with the same bits however the gradients are sharded.
#include <algorithm>

#include "core/training/layout.h"
#include "nn/optim/optimizer_state.h"
#include "nn/tensor/kernel_batch.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

constexpr auto kBlock = static_cast<std::int64_t>(tutti::detail::kBlock);
static_assert(kBlock == SquareSums::kBlock);

struct Gradient {
  /// This rank's slice, in place.
  Tensor values;
  /// Among the blocks of all gradients: where the whole one begins and ends, and the slice begins.
  std::int64_t begin;
  std::int64_t end;
  std::int64_t own_begin;
  /// Null unless other ranks have the other slices.
  ParameterStore* sharer;
};

std::vector<Gradient> find_gradients(const std::vector<Tensor>& parameters) {
  std::vector<Gradient> gradients;
  std::int64_t blocks = 0;
  for (const Tensor& parameter : parameters) {
    const TensorState& state = state_of(parameter);
    if (state.store != nullptr) state.store->check_exchanged();
    if (!state.has_grad) continue;
    check_same_device(parameter, parameters.front());
    gradients.push_back({is_sharded(state) ? state.store->gradient_slice(state.index)
                                           : flat_view(parameter.grad(), 0, state.numel),
                         blocks, blocks + tutti::detail::divide_up(state.numel, kBlock),
                         blocks + local_slice(parameter).first / kBlock,
                         is_sharded(state) ? state.store : nullptr});
    blocks = gradients.back().end;
  }
  return gradients;
}

void require_same_limit(const std::vector<Tensor>& parameters, float max_norm) {
  const std::string rule = fmt::format("clip_grad_norm(max_norm {})", max_norm);
  ShardedRules rules;
  for (const Tensor& parameter : parameters) {
    const TensorState& state = state_of(parameter);
    if (state.has_grad && is_sharded(state)) rules.add(state, rule);
  }
  rules.require_same_on_all();
}

/// The sum of squares of each block. One rank has each; the others add exact zeros to it.
Tensor block_sums(const std::vector<Gradient>& gradients, Device device) {
  Tensor sums = zeros({gradients.empty() ? 0 : gradients.back().end}, DType::Float32, device);
  KernelBatch batch;
  for (const Gradient& gradient : gradients) {
    const std::int64_t length = gradient.values.numel();
    if (length == 0) continue;
    batch.add(device,
              SquareSums{tutti::detail::divide_up(length, kBlock),
                         data_of(sums) + gradient.own_begin, data_of(gradient.values), length});
  }
  batch.run();
  for (auto run = gradients.begin(); run != gradients.end();) {
    const auto end = std::find_if(run, gradients.end(),
                                  [&](const Gradient& next) { return next.sharer != run->sharer; });
    if (run->sharer != nullptr) {
      run->sharer->sum_over_ranks(flat_view(sums, run->begin, end[-1].end - run->begin));
    }
    run = end;
  }
  return sums;
}

}  // namespace

Tensor clip_grad_norm(const std::vector<Tensor>& parameters, float max_norm) {
  if (!(max_norm > 0)) refuse("the norm to clip to must be above 0, not {}", max_norm);
  const std::vector<Gradient> gradients = find_gradients(parameters);
  require_same_limit(parameters, max_norm);
  const Device device = parameters.empty() ? Device() : parameters.front().device();
  const Tensor norm = map(MapOp::Sqrt, reduce(ReduceOp::Sum, block_sums(gradients, device), 0));
  const Tensor factor = map(MapOp::ClipFactor, norm, max_norm);
  KernelBatch batch;
  for (const Gradient& gradient : gradients) {
    before_gradient_write(gradient.values);
    batch.add(device, ScaleBy{gradient.values.numel(), data_of(gradient.values), data_of(factor)});
  }
  batch.run();
  return norm.reshape({});
}

}  // namespace tutti::nn
