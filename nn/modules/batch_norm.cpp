// Batch normalisation.
#include <tutti/nn/layers.h>

#include "nn/modules/module_state.h"

namespace tutti::nn {

using namespace detail;

namespace {

/// Every rank's loss depends on the sum, so its gradient is a sum over the ranks too.
Tensor sum_over_ranks(const Tensor& x, const Communicator& group) {
  const auto summed = [group](const Tensor& local) {
    Tensor total = local.clone();
    group.all_reduce(total);
    return total;
  };
  return custom_function(
      {x}, [&] { return summed(x); },
      [summed](const Tensor& gradient) { return std::vector{summed(gradient)}; });
}

/// Counts in float32, the one type with arithmetic on every device: it stops at 2^24.
Tensor incremented(const Tensor& counter) { return counter.to(DType::Float32) + 1; }

}  // namespace

BatchNorm1d::BatchNorm1d(std::int64_t features, BatchNormOptions options)
    : weight(register_parameter("weight", ones({features}))),
      bias(register_parameter("bias", zeros({features}))),
      running_mean(register_buffer("running_mean", zeros({features}))),
      running_var(register_buffer("running_var", ones({features}))),
      num_batches_tracked(register_buffer("num_batches_tracked", zeros({}, DType::Int64))),
      options_(std::make_unique<BatchNormOptions>(std::move(options))) {
  Access::state(*this).batch_statistics = {"BatchNorm1d", options_->sync.has_value()};
}

Tensor BatchNorm1d::forward(const Tensor& input) {
  const std::int64_t features = weight.numel();
  if ((input.dim() != 2 && input.dim() != 3) || input.size(1) != features) {
    refuse("BatchNorm1d({0}) takes [batch, {0}] or [batch, {0}, length], not {1}", features,
           to_string(input));
  }
  if (input.dim() == 3) {
    const Tensor rows = input.transpose(1, 2).reshape({input.size(0) * input.size(2), features});
    return BatchNorm1d::forward(rows)
        .reshape({input.size(0), input.size(2), features})
        .transpose(1, 2);
  }
  const auto [eps, momentum, group] = *options_;
  if (!is_training()) return (input - running_mean) / sqrt(running_var + eps) * weight + bias;

  const bool is_shared = group && group->size() > 1;
  std::int64_t rows = input.size(0);
  if (is_shared) group->all_reduce({&rows, 1});
  if (rows < 2) {
    refuse("BatchNorm1d cannot train on {} value for each feature. Drop such a batch, or eval().",
           rows == 0 ? "no" : "one");
  }
  const auto count = static_cast<float>(rows);
  const auto batch_mean = [&](const Tensor& x) {
    return (is_shared ? sum_over_ranks(sum(x, 0), *options_->sync) : sum(x, 0)) / count;
  };
  const Tensor centre = batch_mean(input);
  const Tensor centred = input - centre;
  const Tensor variance = batch_mean(centred * centred);

  running_mean.mul_(1 - momentum).add_(centre.detach(), momentum);
  running_var.mul_(1 - momentum).add_(variance.detach(), momentum * count / (count - 1));
  num_batches_tracked.copy_(incremented(num_batches_tracked));
  return centred / sqrt(variance + eps) * weight + bias;
}

}  // namespace tutti::nn
