// The kernels of common/softmax.h, with a block for each row.
#pragma once

#include "nn/kernels/common/softmax.h"
#include "nn/kernels/cuda/block.h"

namespace tutti::nn::detail {

/// Of a row x: its largest value, and the sum of exp(x - largest).
struct RowPowers {
  float largest;
  float sum;

  TUTTI_DEVICE float power_of(float x, float least_exponent) const {
    return x - largest < least_exponent ? 0.0F : expf(x - largest);
  }
};

/// `load(at)` gives a quad, padded with minus infinity. Reads the row once, since a vocabulary's
/// rows do not stay in the cache: a thread rescales its sum as its largest value rises.
template <class Load>
TUTTI_DEVICE RowPowers find_powers(Block& block, std::int64_t length, const Load& load) {
  RowPowers own{-INFINITY, 0};
  block.for_quads(length, [&](std::int64_t at) {
    const Quad x = load(at);
    float largest = own.largest;
    for (const float value : x.values) largest = combine(ReduceOp::Max, largest, value);
    if (largest == -INFINITY) return;
    own = {largest, own.sum * expf(own.largest - largest)};
    for (const float value : x.values) own.sum += expf(value - largest);
  });
  const float largest = block.reduce(ReduceOp::Max, own.largest);
  return {largest, block.reduce(ReduceOp::Sum, own.sum * expf(own.largest - largest))};
}

struct BlockSoftmaxRows : SoftmaxRows {
  unsigned threads() const { return threads_for(length); }

  TUTTI_DEVICE void operator()(Block& block, std::int64_t row) const {
    const auto load = [&](std::int64_t at) {
      return load_quad(in + row * length, at, length, -INFINITY);
    };
    const RowPowers powers = find_powers(block, length, load);
    const float log_sum = logf(powers.sum);
    block.for_quads(length, [&](std::int64_t at) {
      const Quad x = load(at);
      store_quad(out + row * length, at, length, [&](int i) {
        return is_log ? x[i] - powers.largest - log_sum
                      : powers.power_of(x[i], kLeastSoftmaxExponent) / powers.sum;
      });
    });
  }
};

struct BlockSoftmaxGrad : SoftmaxGrad {
  unsigned threads() const { return threads_for(length); }

  TUTTI_DEVICE void operator()(Block& block, std::int64_t row) const {
    const std::int64_t first = row * length;
    float sum = 0;
    block.for_quads(length, [&](std::int64_t at) {
      const Quad g = load_quad(gradient + first, at, length);
      const Quad y = load_quad(result + first, at, length);
      for (int i = 0; i < kQuad; ++i) sum += g[i] * y[i];
    });
    const float mean = block.reduce(ReduceOp::Sum, sum);
    block.for_quads(length, [&](std::int64_t at) {
      const Quad g = load_quad(gradient + first, at, length);
      const Quad y = load_quad(result + first, at, length);
      store_quad(out + first, at, length, [&](int i) { return y[i] * (g[i] - mean); });
    });
  }
};

struct BlockCrossEntropy : CrossEntropy {
  unsigned threads() const { return threads_for(length); }

  TUTTI_DEVICE void operator()(Block& block, std::int64_t row) const {
    const float* x = logits + row * length;
    float* slope = slopes != nullptr ? slopes + row * length : nullptr;
    const std::int64_t target = targets[row];
    const bool is_ignored = ignores && target == ignore_index;
    const bool is_first = block.thread() == 0;
    if (is_first && counted != nullptr) counted[row] = is_ignored ? 0.0F : 1.0F;
    if (is_ignored) {
      if (is_first && losses != nullptr) losses[row] = 0;
      block.for_quads(slope != nullptr ? length : 0, [&](std::int64_t at) {
        store_quad(slope, at, length, [](int) { return 0.0F; });
      });
      return;
    }

    const bool is_valid = target >= 0 && target < length;
    // Before the barriers, after which another thread may put a slope there.
    const float chosen = is_valid ? x[target] : NAN;
    const auto load = [&](std::int64_t at) { return load_quad(x, at, length, -INFINITY); };
    const RowPowers powers = find_powers(block, length, load);
    if (is_first && losses != nullptr) losses[row] = logf(powers.sum) - (chosen - powers.largest);
    if (slope == nullptr) return;
    const float factor = !is_valid ? NAN : factors != nullptr ? factors[row] : 1.0F;
    const float scale = factor / powers.sum;
    block.for_quads(length, [&](std::int64_t at) {
      const Quad values = load(at);
      store_quad(slope, at, length, [&](int i) {
        const float power = powers.power_of(values[i], kLeastTrainingExponent);
        return at + i == target ? (power / powers.sum - 1) * factor : power * scale;
      });
    });
  }
};

struct BlockAttentionWeights : AttentionWeights {
  unsigned threads() const { return threads_for(length); }

  TUTTI_DEVICE void operator()(Block& block, std::int64_t row) const {
    float* p = scores + row * length;
    float* g = gradients != nullptr ? gradients + row * length : nullptr;
    const std::int64_t allowed = first_reach + row % queries;
    std::int64_t reach = allowed < length ? allowed : length;
    const std::int64_t mask_start =
        seen != nullptr || offsets != nullptr ? start_of(row, in_mask) : 0;
    const auto load_scores = [&](std::int64_t at) {
      const Quad raw = load_quad(p, at, reach);
      return quad_of([&](int i) {
        const std::int64_t place = mask_start + (at + i) * in_mask.key;
        if (at + i >= reach || (seen != nullptr && seen[place] == 0)) return -INFINITY;
        return offsets != nullptr ? raw[i] * scale + offsets[place] : raw[i] * scale;
      });
    };
    const RowPowers powers = find_powers(block, reach, load_scores);
    if (powers.largest == -INFINITY) reach = 0;

    const float share = 1 / powers.sum;
    const auto load_weights = [&](std::int64_t at) {
      const Quad x = load_scores(at);
      return quad_of([&](int i) { return powers.power_of(x[i], kLeastTrainingExponent) * share; });
    };
    const std::int64_t dropout_start = dropout != 0 ? start_of(row, in_dropout) : 0;
    const float kept = dropout < 1 ? 1 / (1 - dropout) : 0;
    const auto dropped = [&](float value, std::int64_t key) {
      if (dropout == 0) return value;
      return value * (is_dropped(dropout_key, dropout_start + key, dropout) ? 0.0F : kept);
    };

    float mean = 0;
    if (g != nullptr) {
      block.for_quads(reach, [&](std::int64_t at) {
        const Quad weights = load_weights(at);
        const Quad given = load_quad(g, at, reach);
        for (int i = 0; i < kQuad; ++i) mean += dropped(given[i], at + i) * weights[i];
      });
      mean = block.reduce(ReduceOp::Sum, mean);
    }
    block.for_quads(length, [&](std::int64_t at) {
      const Quad weights = at < reach ? load_weights(at) : Quad{};
      store_quad(p, at, length,
                 [&](int i) { return at + i < reach ? dropped(weights[i], at + i) : 0.0F; });
      if (g == nullptr) return;
      const Quad given = load_quad(g, at, reach);
      store_quad(g, at, length, [&](int i) {
        return at + i < reach ? weights[i] * (dropped(given[i], at + i) - mean) * scale : 0.0F;
      });
    });
  }
};

}  // namespace tutti::nn::detail
