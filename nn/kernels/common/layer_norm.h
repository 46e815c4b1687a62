// The kernels of LayerNorm, and of RMSNorm, which takes each row's mean to be 0.
#pragma once

#include <cmath>
#include <cstdint>

#include "nn/kernels/common/dense.h"

namespace tutti::nn::detail {

/// Of one row: it is normalised as (x - mean) * scale.
struct RowMoments {
  float mean;
  float scale;
};

/// Normalises each of `count` rows, and notes its moments. `bias` may be null.
struct NormaliseRows {
  std::int64_t count = 0;
  float* out = nullptr;
  RowMoments* moments = nullptr;
  const float* in = nullptr;
  const float* weight = nullptr;
  const float* bias = nullptr;
  std::int64_t length = 1;
  float eps = 0;
  bool centres = true;

  TUTTI_HOST_DEVICE void operator()(std::int64_t row) const {
    const float* x = in + row * length;
    float* y = out + row * length;
    const auto n = static_cast<float>(length);
    const float mean = centres ? reduce_line(ReduceOp::Sum, x, length) / n : 0;
    const float squares = reduce_terms(
        ReduceOp::Sum, length, [=](std::int64_t i) { return (x[i] - mean) * (x[i] - mean); });
    const float scale = 1 / sqrtf(squares / n + eps);
    moments[row] = {mean, scale};
    TUTTI_SIMD
    for (std::int64_t i = 0; i < length; ++i) y[i] = (x[i] - mean) * scale * weight[i];
    if (bias == nullptr) return;
    TUTTI_SIMD
    for (std::int64_t i = 0; i < length; ++i) y[i] += bias[i];
  }
};

/// The gradient of each of the `count` rows that were normalised.
struct NormaliseRowsGrad {
  std::int64_t count = 0;
  float* out = nullptr;
  const float* gradient = nullptr;
  const RowMoments* moments = nullptr;
  const float* in = nullptr;
  const float* weight = nullptr;
  std::int64_t length = 1;
  bool centres = true;
  /// Unless it is null, this is added to the result.
  const float* addend = nullptr;

  TUTTI_HOST_DEVICE void operator()(std::int64_t row) const {
    const float* x = in + row * length;
    const float* g = gradient + row * length;
    const float* w = weight;
    float* slopes = out + row * length;
    const RowMoments own = moments[row];
    const auto n = static_cast<float>(length);
    const auto weighted = [=](std::int64_t i) { return g[i] * w[i]; };
    const auto normalised = [=](std::int64_t i) { return (x[i] - own.mean) * own.scale; };
    const auto product = [=](std::int64_t i) { return weighted(i) * normalised(i); };
    const float shift = centres ? reduce_terms(ReduceOp::Sum, length, weighted) / n : 0;
    const float stretch = reduce_terms(ReduceOp::Sum, length, product) / n;
    TUTTI_SIMD
    for (std::int64_t i = 0; i < length; ++i) {
      slopes[i] = (weighted(i) - shift - normalised(i) * stretch) * own.scale;
    }
    if (addend == nullptr) return;
    const float* before = addend + row * length;
    TUTTI_SIMD
    for (std::int64_t i = 0; i < length; ++i) slopes[i] = before[i] + slopes[i];
  }
};

/// Toward the weight's gradient: `out` [blocks, length] gets the sums over each `block` of the
/// `rows`. An item is `kColumns` of them, side by side.
struct NormWeightGrad {
  static constexpr std::int64_t kColumns = 32;

  std::int64_t count = 0;
  float* out = nullptr;
  const float* gradient = nullptr;
  const RowMoments* moments = nullptr;
  const float* in = nullptr;
  std::int64_t length = 1;
  std::int64_t rows = 0;
  std::int64_t block = 1;
  /// Unless it is null, this gets the same for the bias.
  float* bias_out = nullptr;

  TUTTI_HOST_DEVICE void operator()(std::int64_t item) const {
    const std::int64_t across = (length + kColumns - 1) / kColumns;
    const std::int64_t column = item % across * kColumns;
    const std::int64_t width = length - column < kColumns ? length - column : kColumns;
    const std::int64_t first = item / across * block;
    float sums[kColumns] = {};
    for (std::int64_t row = first; row < first + block && row < rows; ++row) {
      const float* x = in + row * length + column;
      const float* g = gradient + row * length + column;
      const RowMoments own = moments[row];
      TUTTI_SIMD
      for (std::int64_t i = 0; i < width; ++i) sums[i] += g[i] * ((x[i] - own.mean) * own.scale);
    }
    for (std::int64_t i = 0; i < width; ++i) out[item / across * length + column + i] = sums[i];
    for (std::int64_t i = 0; bias_out != nullptr && i < width; ++i) {
      float sum = 0;
      for (std::int64_t row = first; row < first + block && row < rows; ++row) {
        sum += gradient[row * length + column + i];
      }
      bias_out[item / across * length + column + i] = sum;
    }
  }
};

}  // namespace tutti::nn::detail
