// Long reductions and the gradient of an embedding, as block kernels without atomics.
#pragma once

#include "nn/kernels/common/dense.h"
#include "nn/kernels/cuda/block.h"

namespace tutti::nn::detail {

/// `Reduce` with an `inner` of 1.
struct ReduceLines : Reduce {
  unsigned threads() const { return threads_for(std::min(block, length)); }

  TUTTI_DEVICE void operator()(Block& threads, std::int64_t line) const {
    const float* x = first(line);
    const std::int64_t n = positions(line);
    float total = identity(op);
    threads.for_quads(n, [&](std::int64_t at) {
      const Quad values = load_quad(x, at, n, identity(op));
      for (const float value : values.values) total = combine(op, total, term(op, value));
    });
    total = threads.reduce(op, total);
    if (threads.thread() == 0) out[line] = total;
  }
};

/// `Reduce` with a larger `inner`. An item is a strip of one row of the result.
struct ReduceStrips {
  std::int64_t count = 0;
  std::int64_t strips = 1;
  Reduce sums = {};

  unsigned threads() const { return threads_for(std::min(sums.block, sums.length) * kStripQuads); }

  TUTTI_DEVICE void operator()(Block& block, std::int64_t item) const {
    const ReduceOp op = sums.op;
    const std::int64_t row = item / strips;
    const std::int64_t at = item % strips * kStripColumns + block.strip_column();
    const float* x = sums.first(row);
    Quad totals = quad_of([&](int) { return identity(op); });
    block.for_strip_rows(
        sums.positions(row),
        [&](std::int64_t position) { return load_quad(x + position * sums.inner, at, sums.inner); },
        [&](const Quad& values) {
          totals = quad_of([&](int i) { return combine(op, totals[i], term(op, values[i])); });
        });
    block.reduce_strip(op, totals, sums.out + row * sums.inner, at, sums.inner);
  }
};

/// `ScatterRows`, with an item for each index. The first to name a row of the table adds up all
/// that do, in their order, so the bits are the CPU's. Finding them takes a search of all indices.
struct ScatterByFirstUse {
  /// For one launch, since the searches grow with the square of this.
  static constexpr std::int64_t kMostIndices = 8192;

  std::int64_t count = 0;
  ScatterRows rows = {};

  unsigned threads() const { return threads_for(rows.count); }

  TUTTI_DEVICE void operator()(Block& block, std::int64_t item) const {
    const std::int64_t row = rows.indices[item];
    if (row < 0 || row >= rows.rows) return;
    const auto uses = [&](std::int64_t from, std::int64_t end) {
      return ballot(from + block.lane() < end && rows.indices[from + block.lane()] == row);
    };
    for (std::int64_t from = 0; from < item; from += kWarp) {
      if (uses(from, item) != 0) return;
    }
    // Lanes beyond the row's end go round too, since they take part in the search.
    const std::int64_t width = rows.count;
    block.for_quads(tutti::detail::round_up(width, kWarp * kQuad), [&](std::int64_t at) {
      Quad sums = load_quad(rows.table + row * width, at, width);
      for (std::int64_t from = item; from < count; from += kWarp) {
        for (unsigned found = uses(from, count); found != 0; found &= found - 1) {
          const Quad added = load_quad(rows.in + (from + lowest_bit(found)) * width, at, width);
          for (int i = 0; i < kQuad; ++i) sums.values[i] += added[i];
        }
      }
      store_quad(rows.table + row * width, at, width, [&](int i) { return sums[i]; });
    });
  }
};

}  // namespace tutti::nn::detail
