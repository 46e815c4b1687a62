// The kernels of optimizers and clipping: one pass over a slice of weights, gradients and state.
#pragma once

#include <cmath>
#include <cstdint>

#include "nn/kernels/common/dense.h"

namespace tutti::nn::detail {

/// Where the gradient stays zero, a running average decays into subnormal numbers and never leaves
/// them. Many processors take a hundred times as long over those.
TUTTI_HOST_DEVICE float flush_below(float least, float x) { return fabsf(x) < least ? 0.0F : x; }

/// A mean gradient is multiplied by the learning rate, and must stay normal even then. A mean
/// square is a divisor, and is kept for as long as can be.
inline constexpr float kLeastMean = 0x1p-100F;
inline constexpr float kLeastSquare = 0x1p-126F;

struct SgdUpdate {
  std::int64_t count = 0;
  float* weights = nullptr;
  const float* gradients = nullptr;
  /// Null without momentum. Zeros before the first step.
  float* velocities = nullptr;
  float lr = 0;
  float weight_decay = 0;
  float momentum = 0;
  /// 1 in the first step, then 1 - dampening.
  float gradient_share = 1;
  bool nesterov = false;

  const float* written() const { return weights; }
  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    float direction = gradients[i] + weight_decay * weights[i];
    if (velocities != nullptr) {
      const float velocity =
          flush_below(kLeastMean, momentum * velocities[i] + gradient_share * direction);
      velocities[i] = velocity;
      direction = nesterov ? direction + momentum * velocity : velocity;
    }
    weights[i] -= lr * direction;
  }
};

struct AdamUpdate {
  std::int64_t count = 0;
  float* weights = nullptr;
  const float* gradients = nullptr;
  float* means = nullptr;
  float* squares = nullptr;
  /// Adam's weight decay, and AdamW's 1 - lr * decay.
  float gradient_decay = 0;
  float weight_factor = 1;
  /// 1 - beta1, beta2 and 1 - beta2, each rounded once.
  float mean_share = 0;
  float beta2 = 0;
  float square_share = 0;
  /// lr / (1 - beta1^t), and 1 / sqrt(1 - beta2^t).
  float step_size = 0;
  float root_correction = 1;
  float eps = 0;

  const float* written() const { return weights; }
  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const float weight = weights[i];
    const float gradient = gradients[i] + gradient_decay * weight;
    const float mean = flush_below(kLeastMean, means[i] + mean_share * (gradient - means[i]));
    const float square =
        flush_below(kLeastSquare, beta2 * squares[i] + square_share * gradient * gradient);
    means[i] = mean;
    squares[i] = square;
    weights[i] =
        weight * weight_factor - step_size * mean / (sqrtf(square) * root_correction + eps);
  }
};

/// `out` gets the sum of squares of each `kBlock` of the `length` elements of `in`.
struct SquareSums {
  static constexpr std::int64_t kBlock = 256;

  std::int64_t count = 0;
  float* out = nullptr;
  const float* in = nullptr;
  std::int64_t length = 0;

  const float* written() const { return out; }
  Reduce as_reduce() const {
    return {count, ReduceOp::SumOfSquares, out, in, length, 1, kBlock, count};
  }
};

/// Multiplies `values` by a number that lies on their device.
struct ScaleBy {
  std::int64_t count = 0;
  float* values = nullptr;
  const float* factor = nullptr;

  const float* written() const { return values; }
  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    // Most steps clip nothing, and then need not touch their gradients.
    if (*factor != 1) values[i] *= *factor;
  }
};

}  // namespace tutti::nn::detail
