// Batch normalisation of [batch, channels, ...].
#include <tutti/nn/conv.h>
#include <tutti/nn/layers.h>

#include "nn/autograd/graph.h"
#include "nn/modules/module_state.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

std::int64_t line_length(const Tensor& x) {
  return count_elements({x.shape().begin() + 2, x.shape().end()});
}

/// [2, channels]: see `ChannelSums`. All tensors are contiguous, as in the functions below.
Tensor channel_sums(const Tensor& x, const Tensor& centres, const Tensor& weights = {}) {
  const std::int64_t channels = x.size(1);
  const Tensor sums = empty({x.size(0), 2, channels}, DType::Float32, x.device());
  kernels(x.device())
      .run(ChannelSums{x.size(0) * channels, channels, line_length(x), data_of(sums), data_of(x),
                       data_of(centres), data_or_null(weights)});
  return sum_to(sums, {2, channels});
}

Tensor channel_affine(const Tensor& x, const Tensor& centres, const Tensor& scales,
                      const Tensor& shifts, const Tensor& other = {},
                      const Tensor& other_scales = {}) {
  Tensor out = empty(x.shape(), DType::Float32, x.device());
  kernels(x.device())
      .run(ChannelAffine{x.numel(), x.size(1), line_length(x), data_of(out), data_of(x),
                         data_of(centres), data_of(scales), data_of(shifts), data_or_null(other),
                         data_or_null(other_scales)});
  return out;
}

/// The values of each channel that a layer trains on: this rank's, or those of a whole group.
class Population {
 public:
  Population(const Tensor& x, const std::optional<Communicator>& group)
      : group_(group && group->size() > 1 ? group : std::nullopt),
        count_(x.size(0) * line_length(x)) {
    if (group_) group_->all_reduce({&count_, 1});
  }

  std::int64_t count() const { return count_; }

  /// From this rank's sums.
  Tensor mean(const Tensor& sums) const {
    const Tensor total = group_ ? sums.clone() : sums;
    if (group_) group_->all_reduce(total);
    return total / static_cast<float>(count_);
  }

 private:
  std::optional<Communicator> group_;
  std::int64_t count_;
};

/// Of each channel. In training they are those of a `population`, and so depend on the input.
struct ChannelMoments {
  Tensor mean;
  Tensor variance;
  std::shared_ptr<const Population> population = {};
};

/// In two passes, since the mean of the squares would lose a variance that is small beside it.
ChannelMoments moments_of(const Tensor& x, const std::shared_ptr<const Population>& population) {
  const Tensor origin = zeros({x.size(1)}, DType::Float32, x.device());
  const Tensor mean = population->mean(channel_sums(x, origin).select(0, 0));
  return {mean, population->mean(channel_sums(x, mean).select(0, 1)), population};
}

/// A program may have put a tensor that broadcasts in the place of a parameter or a buffer.
Tensor by_channel(const Tensor& values, const Tensor& x) {
  check_floats(x, values);
  const Shape channels = {x.size(1)};
  if (values.shape() == channels) return values.contiguous();
  return values.expand({1, x.size(1)}).reshape(channels);
}

Tensor normalise_channels(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          const ChannelMoments& moments, float eps) {
  const Tensor values = x.detach();
  const Tensor mean = moments.mean;
  const Tensor inverse_deviation = 1 / sqrt(moments.variance + eps);
  const Tensor scale = map(MapOp::Multiply, inverse_deviation, weight);
  const auto backward = [=, population = moments.population,
                         to_x = Edge(x)](const Tensor& gradient) {
    const Tensor terms = dense(gradient);
    const Tensor sums = channel_sums(values, mean, terms);
    std::vector<Tensor> gradients = {{}, sums.select(0, 1) * inverse_deviation, sums.select(0, 0)};
    if (to_x && population) {
      // Every rank's loss depends on the moments, so these means are over all ranks too.
      const Tensor means = population->mean(sums) * -scale;
      const Tensor slope = means.select(0, 1) * inverse_deviation * inverse_deviation;
      gradients[0] = channel_affine(values, mean, slope, means.select(0, 0), terms, scale);
    } else if (to_x) {
      const Tensor none = zeros(scale.shape(), DType::Float32, scale.device());
      gradients[0] = channel_affine(terms, none, scale, none);
    }
    return gradients;
  };
  Tensor out = record(channel_affine(x, mean, scale, bias), {x, weight, bias}, backward);
  read_or_copy(out, values);
  return out;
}

/// Counts in float32, the one type with arithmetic on every device: it stops at 2^24.
Tensor incremented(const Tensor& counter) { return counter.to(DType::Float32) + 1; }

}  // namespace

BatchNorm::BatchNorm(const char* name, std::int64_t features, BatchNormOptions options)
    : weight(register_parameter("weight", ones({features}))),
      bias(register_parameter("bias", zeros({features}))),
      running_mean(register_buffer("running_mean", zeros({features}))),
      running_var(register_buffer("running_var", ones({features}))),
      num_batches_tracked(register_buffer("num_batches_tracked", zeros({}, DType::Int64))),
      options_(std::make_unique<BatchNormOptions>(std::move(options))) {
  Access::state(*this).batch_statistics = {name, options_->sync.has_value()};
}

Tensor BatchNorm::run_batch_norm(const Tensor& input) {
  const Tensor x = input.contiguous();
  const Tensor scales = by_channel(weight, x);
  const Tensor shifts = by_channel(bias, x);
  const auto& [eps, momentum, group] = *options_;
  if (!is_training()) {
    // Backward needs the mean as it is now.
    const ChannelMoments kept{by_channel(running_mean.detach(), x).clone(),
                              by_channel(running_var.detach(), x)};
    return normalise_channels(x, scales, shifts, kept, eps);
  }

  const auto population = std::make_shared<const Population>(input, group);
  if (population->count() < 2) {
    refuse("{} cannot train on {} value for each feature. Drop such a batch, or eval().",
           Access::state(*this).batch_statistics->layer, population->count() == 0 ? "no" : "one");
  }
  const ChannelMoments moments = moments_of(x, population);
  const auto count = static_cast<float>(population->count());
  running_mean.mul_(1 - momentum).add_(moments.mean, momentum);
  running_var.mul_(1 - momentum).add_(moments.variance, momentum * count / (count - 1));
  num_batches_tracked.copy_(incremented(num_batches_tracked));
  return normalise_channels(x, scales, shifts, moments, eps);
}

BatchNorm1d::BatchNorm1d(std::int64_t features, BatchNormOptions options)
    : BatchNorm("BatchNorm1d", features, std::move(options)) {}

Tensor BatchNorm1d::forward(const Tensor& input) {
  if ((input.dim() != 2 && input.dim() != 3) || input.size(1) != weight.numel()) {
    refuse("BatchNorm1d({0}) takes [batch, {0}] or [batch, {0}, length], not {1}", weight.numel(),
           to_string(input));
  }
  if (input.dim() == 2) return run_batch_norm(input);
  // The result has its features last in memory, which programs may rely on for `view()`.
  const Tensor rows = input.transpose(1, 2);
  const Shape flat = {input.size(0) * input.size(2), input.size(1)};
  return run_batch_norm(rows.reshape(flat)).reshape(rows.shape()).transpose(1, 2);
}

BatchNorm2d::BatchNorm2d(std::int64_t channels, BatchNormOptions options)
    : BatchNorm("BatchNorm2d", channels, std::move(options)) {}

Tensor BatchNorm2d::forward(const Tensor& input) {
  if (input.dim() != 4 || input.size(1) != weight.numel()) {
    refuse("BatchNorm2d({0}) takes [batch, {0}, height, width], not {1}", weight.numel(),
           to_string(input));
  }
  return run_batch_norm(input);
}

}  // namespace tutti::nn
