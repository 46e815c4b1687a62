// Kernels over contiguous float32 elements: reductions, rows by index and dropout.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/base/host_device.h"
#include "core/base/splitmix.h"

/// Before a loop whose turns are independent, even where it writes over what it reads.
#ifdef TUTTI_OPENMP_SIMD
#define TUTTI_SIMD _Pragma("omp simd")
#else
#define TUTTI_SIMD
#endif

namespace tutti::nn::detail {

enum class ReduceOp : std::uint8_t { Sum, SumOfSquares, Max };

TUTTI_HOST_DEVICE float identity(ReduceOp op) { return op == ReduceOp::Max ? -INFINITY : 0.0F; }
TUTTI_HOST_DEVICE float term(ReduceOp op, float x) {
  return op == ReduceOp::SumOfSquares ? x * x : x;
}
/// In the search for a maximum, where a NaN counts as the largest.
TUTTI_HOST_DEVICE bool displaces(float value, float largest) {
  return value > largest || std::isnan(value);
}
TUTTI_HOST_DEVICE float combine(ReduceOp op, float total, float x) {
  if (op != ReduceOp::Max) return total + x;
  return displaces(x, total) ? x : total;
}

/// Reduces `term_at(i)` for i below `length` in 16 interleaved lanes: one order for every vector
/// width.
template <class Term>
TUTTI_HOST_DEVICE float reduce_terms(ReduceOp op, std::int64_t length, const Term& term_at) {
  constexpr int kLanes = 16;
  float lanes[kLanes];
  for (float& lane : lanes) lane = identity(op);
  std::int64_t at = 0;
  for (; at + kLanes <= length; at += kLanes) {
    TUTTI_SIMD
    for (int l = 0; l < kLanes; ++l) lanes[l] = combine(op, lanes[l], term_at(at + l));
  }
  float total = identity(op);
  for (const float lane : lanes) total = combine(op, total, lane);
  for (; at < length; ++at) total = combine(op, total, term_at(at));
  return total;
}

TUTTI_HOST_DEVICE float reduce_line(ReduceOp op, const float* x, std::int64_t length) {
  return reduce_terms(op, length, [=](std::int64_t at) { return term(op, x[at]); });
}

/// `in` [outer, length, inner] becomes `out` [outer, blocks, inner], of `count` elements. Each is
/// the reduction of `block` positions along `length`, or of those that are left.
struct Reduce {
  std::int64_t count = 0;
  ReduceOp op = ReduceOp::Sum;
  float* out = nullptr;
  const float* in = nullptr;
  std::int64_t length = 0;
  std::int64_t inner = 1;
  std::int64_t block = 1;
  std::int64_t blocks = 1;

  /// The first input, and the number of positions, of row `row` of [outer * blocks, inner].
  TUTTI_HOST_DEVICE const float* first(std::int64_t row) const {
    return in + (row / blocks * length + row % blocks * block) * inner;
  }
  TUTTI_HOST_DEVICE std::int64_t positions(std::int64_t row) const {
    const std::int64_t left = length - row % blocks * block;
    return left < block ? left : block;
  }

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const float* x = first(i / inner) + i % inner;
    const std::int64_t n = positions(i / inner);
    if (inner == 1) {
      out[i] = reduce_line(op, x, n);
      return;
    }
    float total = identity(op);
    for (std::int64_t at = 0; at < n; ++at) total = combine(op, total, term(op, x[at * inner]));
    out[i] = total;
  }
};

/// `in` [outer, length, inner] becomes `out` [outer, inner]. A NaN counts as the largest.
struct ArgMax {
  std::int64_t count = 0;
  std::int64_t* out = nullptr;
  const float* in = nullptr;
  std::int64_t length = 1;
  std::int64_t inner = 1;

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const float* x = in + i / inner * length * inner + i % inner;
    std::int64_t best = 0;
    for (std::int64_t at = 1; at < length && !std::isnan(x[best * inner]); ++at) {
      if (!(x[at * inner] <= x[best * inner])) best = at;
    }
    out[i] = best;
  }
};

/// out[n] = table[indices[n]], for `count` elements in rows of `width`. A bad index gives NaN.
struct GatherRows {
  std::int64_t count = 0;
  float* out = nullptr;
  const float* table = nullptr;
  const std::int64_t* indices = nullptr;
  std::int64_t rows = 0;
  std::int64_t width = 1;

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t row = indices[i / width];
    out[i] = row >= 0 && row < rows ? table[row * width + i % width] : NAN;
  }
};

/// table[indices[n]] += in[n], for n ascending. An item is one of the `count` columns, so the order
/// of the sums is fixed. A bad index is skipped.
struct ScatterRows {
  std::int64_t count = 0;
  float* table = nullptr;
  const float* in = nullptr;
  const std::int64_t* indices = nullptr;
  std::int64_t index_count = 0;
  std::int64_t rows = 0;

  TUTTI_HOST_DEVICE void add(std::int64_t n, std::int64_t column) const {
    const std::int64_t row = indices[n];
    if (row >= 0 && row < rows) table[row * count + column] += in[n * count + column];
  }
};

/// Whether dropout zeroes the element at `position`, as a hash of that and `key` decides.
TUTTI_HOST_DEVICE bool is_dropped(std::uint64_t key, std::int64_t position, float probability) {
  const std::uint64_t bits = tutti::detail::splitmix(key + static_cast<std::uint64_t>(position) *
                                                               tutti::detail::kSplitMixStep);
  return static_cast<float>(static_cast<std::int32_t>(bits >> 40)) * 0x1p-24F < probability;
}

/// out = in * (`scale` or 0)
struct RandomMask {
  std::int64_t count = 0;
  float* out = nullptr;
  const float* in = nullptr;
  std::uint64_t key = 0;
  float probability = 0;
  float scale = 1;

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    out[i] = in[i] * (is_dropped(key, i, probability) ? 0.0F : scale);
  }
};

}  // namespace tutti::nn::detail
