// The kernels of common/layer_norm.h, with a block for each row or each strip of columns.
#pragma once

#include "nn/kernels/common/layer_norm.h"
#include "nn/kernels/cuda/block.h"

namespace tutti::nn::detail {

struct BlockNormaliseRows : NormaliseRows {
  unsigned threads() const { return threads_for(length); }

  TUTTI_DEVICE void operator()(Block& block, std::int64_t row) const {
    const float* x = in + row * length;
    const auto n = static_cast<float>(length);
    float mean = 0;
    if (centres) {
      block.for_quads(length, [&](std::int64_t at) {
        const Quad values = load_quad(x, at, length);
        for (const float value : values.values) mean += value;
      });
      mean = block.reduce(ReduceOp::Sum, mean) / n;
    }
    float squares = 0;
    block.for_quads(length, [&](std::int64_t at) {
      const Quad values = load_quad(x, at, length, mean);
      for (const float value : values.values) squares += (value - mean) * (value - mean);
    });
    const float scale = 1 / sqrtf(block.reduce(ReduceOp::Sum, squares) / n + eps);
    if (block.thread() == 0) moments[row] = {mean, scale};
    block.for_quads(length, [&](std::int64_t at) {
      const Quad values = load_quad(x, at, length);
      const Quad w = load_quad(weight, at, length);
      const Quad b = bias != nullptr ? load_quad(bias, at, length) : Quad{};
      store_quad(out + row * length, at, length,
                 [&](int i) { return (values[i] - mean) * scale * w[i] + b[i]; });
    });
  }
};

/// Padded with zeros.
TUTTI_DEVICE Quad load_normalised(const float* row, std::int64_t at, std::int64_t length,
                                  RowMoments moments) {
  const Quad x = load_quad(row, at, length, moments.mean);
  return quad_of([&](int i) { return (x[i] - moments.mean) * moments.scale; });
}

struct BlockNormaliseRowsGrad : NormaliseRowsGrad {
  unsigned threads() const { return threads_for(length); }

  TUTTI_DEVICE void operator()(Block& block, std::int64_t row) const {
    const std::int64_t first = row * length;
    const RowMoments own = moments[row];
    const auto load_weighted = [&](std::int64_t at) {
      const Quad g = load_quad(gradient + first, at, length);
      const Quad w = load_quad(weight, at, length);
      return quad_of([&](int i) { return g[i] * w[i]; });
    };
    float sum = 0;
    float products = 0;
    block.for_quads(length, [&](std::int64_t at) {
      const Quad weighted = load_weighted(at);
      const Quad normalised = load_normalised(in + first, at, length, own);
      for (int i = 0; i < kQuad; ++i) {
        sum += weighted[i];
        products += weighted[i] * normalised[i];
      }
    });
    const auto n = static_cast<float>(length);
    const float shift = centres ? block.reduce(ReduceOp::Sum, sum) / n : 0;
    const float stretch = block.reduce(ReduceOp::Sum, products) / n;
    block.for_quads(length, [&](std::int64_t at) {
      const Quad weighted = load_weighted(at);
      const Quad normalised = load_normalised(in + first, at, length, own);
      const Quad before = addend != nullptr ? load_quad(addend + first, at, length) : Quad{};
      store_quad(out + first, at, length, [&](int i) {
        return before[i] + (weighted[i] - shift - normalised[i] * stretch) * own.scale;
      });
    });
  }
};

/// An item is a strip of one row of `sums.out`.
struct NormWeightStrips {
  std::int64_t count = 0;
  std::int64_t strips = 1;
  NormWeightGrad sums = {};

  unsigned threads() const { return threads_for(std::min(sums.block, sums.rows) * kStripQuads); }

  TUTTI_DEVICE void operator()(Block& block, std::int64_t item) const {
    struct Loaded {
      Quad gradient;
      Quad x;
      RowMoments moments;
    };
    const std::int64_t length = sums.length;
    const std::int64_t at = item % strips * kStripColumns + block.strip_column();
    const std::int64_t first = item / strips * sums.block;
    Quad of_weight{};
    Quad of_bias{};
    block.for_strip_rows(
        sums.rows - first < sums.block ? sums.rows - first : sums.block,
        [&](std::int64_t row) {
          return Loaded{load_quad(sums.gradient + (first + row) * length, at, length),
                        load_quad(sums.in + (first + row) * length, at, length),
                        sums.moments[first + row]};
        },
        [&](const Loaded& row) {
          for (int i = 0; i < kQuad; ++i) {
            const float normalised = (row.x[i] - row.moments.mean) * row.moments.scale;
            of_weight.values[i] += row.gradient[i] * normalised;
            of_bias.values[i] += row.gradient[i];
          }
        });
    const std::int64_t start = item / strips * length;
    block.reduce_strip(ReduceOp::Sum, of_weight, sums.out + start, at, length);
    if (sums.bias_out == nullptr) return;
    block.reduce_strip(ReduceOp::Sum, of_bias, sums.bias_out + start, at, length);
  }
};

}  // namespace tutti::nn::detail
