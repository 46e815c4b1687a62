// The single-threaded matrix products among which the CPU chooses.
#pragma once

#include <cstdint>

#include "nn/kernels/table.h"

namespace tutti::nn::detail {

/// Rows [row, row + rows) and columns [column, column + columns) of a product's result.
struct Tile {
  std::int64_t row = 0;
  std::int64_t rows = 0;
  std::int64_t column = 0;
  std::int64_t columns = 0;
};

// Each computes one tile of the first product of a batch.
void multiply_with_eigen(const Product& product, Tile tile);

}  // namespace tutti::nn::detail
