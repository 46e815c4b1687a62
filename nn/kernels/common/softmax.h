// The row kernels that take a softmax: softmax itself, cross-entropy and attention's weights. An
// item is one of `count` contiguous rows. `exp(values, count)` replaces values by their powers.
#pragma once

#include <cmath>
#include <cstdint>

#include "nn/kernels/common/dense.h"

namespace tutti::nn::detail {

struct ScalarExp {
  TUTTI_HOST_DEVICE void operator()(float* values, std::int64_t count) const {
    for (std::int64_t i = 0; i < count; ++i) values[i] = expf(values[i]);
  }
};

// Smaller powers than these count as 0. Softmax keeps all that is not subnormal. In training, the
// products that follow must not be subnormal either, which would be slow.
inline constexpr float kLeastSoftmaxExponent = -87;
inline constexpr float kLeastTrainingExponent = -60;

/// Sums exp(x - largest), and writes the terms to `out`, which may be `x` or null.
template <class Exp>
TUTTI_HOST_DEVICE float sum_powers(const Exp& exp, float* out, const float* x, std::int64_t length,
                                   float largest, float least_exponent) {
  constexpr std::int64_t kBlock = 512;
  float block[kBlock];
  double total = 0;
  for (std::int64_t at = 0; at < length; at += kBlock) {
    const std::int64_t count = length - at < kBlock ? length - at : kBlock;
    TUTTI_SIMD
    for (std::int64_t i = 0; i < count; ++i) {
      const float exponent = x[at + i] - largest;
      block[i] = exponent < least_exponent ? 0.0F : exponent;
    }
    exp(block, count);
    float* const powers = out != nullptr ? out + at : block;
    TUTTI_SIMD
    for (std::int64_t i = 0; i < count; ++i) {
      const float power = block[i];
      powers[i] = x[at + i] - largest < least_exponent ? 0.0F : power;
    }
    total += reduce_line(ReduceOp::Sum, powers, count);
  }
  return static_cast<float>(total);
}

/// The softmax of each row, or its logarithm.
struct SoftmaxRows {
  std::int64_t count = 0;
  float* out = nullptr;
  const float* in = nullptr;
  std::int64_t length = 1;
  bool is_log = false;

  template <class Exp = ScalarExp>
  TUTTI_HOST_DEVICE void operator()(std::int64_t row, const Exp& exp = {}) const {
    const float* x = in + row * length;
    float* y = out + row * length;
    const float largest = reduce_line(ReduceOp::Max, x, length);
    const float sum = sum_powers(exp, y, x, length, largest, kLeastSoftmaxExponent);
    if (is_log) {
      const float log_sum = logf(sum);
      TUTTI_SIMD
      for (std::int64_t i = 0; i < length; ++i) y[i] = x[i] - largest - log_sum;
      return;
    }
    TUTTI_SIMD
    for (std::int64_t i = 0; i < length; ++i) y[i] /= sum;
  }
};

/// The gradient of a softmax's input, from its `result` and the `gradient` of that.
struct SoftmaxGrad {
  std::int64_t count = 0;
  float* out = nullptr;
  const float* gradient = nullptr;
  const float* result = nullptr;
  std::int64_t length = 1;

  TUTTI_HOST_DEVICE void operator()(std::int64_t row) const {
    const float* g = gradient + row * length;
    const float* y = result + row * length;
    float* slopes = out + row * length;
    const float mean =
        reduce_terms(ReduceOp::Sum, length, [=](std::int64_t i) { return g[i] * y[i]; });
    TUTTI_SIMD
    for (std::int64_t i = 0; i < length; ++i) slopes[i] = y[i] * (g[i] - mean);
  }
};

/// The loss of each row of `logits`, and its derivatives. A bad target gives NaN.
struct CrossEntropy {
  std::int64_t count = 0;
  const float* logits = nullptr;
  const std::int64_t* targets = nullptr;
  std::int64_t length = 1;
  /// Each of these may be null. `slopes` may be `logits`.
  float* losses = nullptr;
  float* slopes = nullptr;
  /// Gets 0 for an ignored row, and else 1.
  float* counted = nullptr;
  /// Multiplies each row's slopes.
  const float* factors = nullptr;
  bool ignores = false;
  std::int64_t ignore_index = 0;

  template <class Exp = ScalarExp>
  TUTTI_HOST_DEVICE void operator()(std::int64_t row, const Exp& exp = {}) const {
    const float* x = logits + row * length;
    float* slope = slopes != nullptr ? slopes + row * length : nullptr;
    const std::int64_t target = targets[row];
    const bool is_ignored = ignores && target == ignore_index;
    if (counted != nullptr) counted[row] = is_ignored ? 0.0F : 1.0F;
    if (is_ignored) {
      if (losses != nullptr) losses[row] = 0;
      for (std::int64_t i = 0; slope != nullptr && i < length; ++i) slope[i] = 0;
      return;
    }

    const bool is_valid = target >= 0 && target < length;
    const float largest = reduce_line(ReduceOp::Max, x, length);
    const float chosen = is_valid ? x[target] - largest : NAN;
    const float sum = sum_powers(exp, slope, x, length, largest, kLeastTrainingExponent);
    if (losses != nullptr) losses[row] = logf(sum) - chosen;
    if (slope == nullptr) return;
    const float factor = !is_valid ? NAN : factors != nullptr ? factors[row] : 1.0F;
    const float at_target = is_valid ? (slope[target] / sum - 1) * factor : NAN;
    const float scale = factor / sum;
    TUTTI_SIMD
    for (std::int64_t i = 0; i < length; ++i) slope[i] *= scale;
    if (is_valid) slope[target] = at_target;
  }
};

/// Turns `scores` [samples, heads, queries, length] into attention's weights, after dropout. Unless
/// it is null, `gradients` holds the gradient of those weights, and gets that of the scores.
struct AttentionWeights {
  /// Where [sample, head, query, key] of this block lies in an array for the whole operation.
  struct Places {
    std::int64_t first = 0;
    std::int64_t head = 0;
    std::int64_t query = 0;
    std::int64_t key = 1;
    std::int64_t sample = 0;
  };

  std::int64_t count = 0;
  float* scores = nullptr;
  float* gradients = nullptr;
  std::int64_t heads = 1;
  std::int64_t queries = 1;
  std::int64_t length = 1;
  float scale = 1;
  /// How many keys the first query sees. Each later one sees one more.
  std::int64_t first_reach = length;
  /// At most one of the two masks is set.
  const std::uint8_t* seen = nullptr;
  const float* offsets = nullptr;
  Places in_mask = {};
  float dropout = 0;
  std::uint64_t dropout_key = 0;
  Places in_dropout = {};

  template <class Exp = ScalarExp>
  TUTTI_HOST_DEVICE void operator()(std::int64_t row, const Exp& exp = {}) const {
    float* p = scores + row * length;
    float* g = gradients != nullptr ? gradients + row * length : nullptr;
    const std::int64_t allowed = first_reach + row % queries;
    const std::int64_t reach = softmax(exp, row, p, allowed < length ? allowed : length);
    for (std::int64_t i = reach; i < length; ++i) p[i] = 0;
    if (g != nullptr) {
      for (std::int64_t i = reach; i < length; ++i) g[i] = 0;
      drop(row, g, reach);
      const float mean =
          reduce_terms(ReduceOp::Sum, reach, [=](std::int64_t i) { return g[i] * p[i]; });
      TUTTI_SIMD
      for (std::int64_t i = 0; i < reach; ++i) g[i] = p[i] * (g[i] - mean) * scale;
    }
    drop(row, p, reach);
  }

  TUTTI_HOST_DEVICE std::int64_t start_of(std::int64_t row, const Places& places) const {
    const std::int64_t matrix = row / queries;
    return places.first + matrix / heads * places.sample + matrix % heads * places.head +
           row % queries * places.query;
  }

  /// Over the first `reach` scores. Gives `reach`, or 0 if the mask hides them all.
  template <class Exp>
  TUTTI_HOST_DEVICE std::int64_t softmax(const Exp& exp, std::int64_t row, float* p,
                                         std::int64_t reach) const {
    TUTTI_SIMD
    for (std::int64_t i = 0; i < reach; ++i) p[i] *= scale;
    if (seen != nullptr) {
      const std::uint8_t* mask = seen + start_of(row, in_mask);
      for (std::int64_t i = 0; i < reach; ++i) p[i] = mask[i * in_mask.key] != 0 ? p[i] : -INFINITY;
    } else if (offsets != nullptr) {
      const float* mask = offsets + start_of(row, in_mask);
      for (std::int64_t i = 0; i < reach; ++i) p[i] += mask[i * in_mask.key];
    }
    const float largest = reduce_line(ReduceOp::Max, p, reach);
    if (largest == -INFINITY) return 0;
    const float share = 1 / sum_powers(exp, p, p, reach, largest, kLeastTrainingExponent);
    TUTTI_SIMD
    for (std::int64_t i = 0; i < reach; ++i) p[i] *= share;
    return reach;
  }

  TUTTI_HOST_DEVICE void drop(std::int64_t row, float* values, std::int64_t reach) const {
    if (dropout == 0) return;
    const std::int64_t start = start_of(row, in_dropout);
    const float kept = dropout < 1 ? 1 / (1 - dropout) : 0;
    TUTTI_SIMD
    for (std::int64_t i = 0; i < reach; ++i) {
      values[i] *= is_dropped(dropout_key, start + i, dropout) ? 0.0F : kept;
    }
  }
};

}  // namespace tutti::nn::detail
