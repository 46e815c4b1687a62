// The single-threaded matrix products among which the CPU chooses.
#pragma once

#include <cstdint>

#include "nn/kernels/common/table.h"

namespace tutti::nn::detail {

/// Rows [row, row + rows) and columns [column, column + columns) of a product's result.
struct Tile {
  std::int64_t row = 0;
  std::int64_t rows = 0;
  std::int64_t column = 0;
  std::int64_t columns = 0;
};

/// One thread's working memory, aligned to a cache line.
struct Scratch {
  static constexpr std::int64_t kSize = 1 << 19;
  static constexpr std::int64_t kMostPanel = 1 << 18;

  /// Of `kSize` floats.
  float* data = nullptr;
  /// How many floats of the right operand to lay out at once: about half of the L2 cache.
  std::int64_t panel = 0;
};

// Each computes one tile of the first product of a batch.

/// Its bits depend on the tile's size.
void gemm_with_eigen(const Gemm& gemm, Tile tile);
/// Each element is one chain of fused multiply-adds, so these two give the same bits for any tile.
void gemm_with_avx2(const Gemm& gemm, Tile tile, Scratch scratch);
void gemm_with_avx512(const Gemm& gemm, Tile tile, Scratch scratch);

}  // namespace tutti::nn::detail
