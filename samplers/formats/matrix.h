#pragma once

#include <cstddef>
#include <memory>

#include <tutti/view.h>

namespace tutti::detail {

/// Row-major features on the CPU.
struct Matrix {
  std::size_t rows = 0;
  std::size_t columns = 0;
  /// `UInt8` or `Float32`.
  DType dtype = DType::Float32;
  std::shared_ptr<void> memory = {};

  View view() const { return {memory.get(), rows * columns, dtype}; }
};

/// Its elements are uninitialised.
Matrix make_matrix(std::size_t rows, std::size_t columns, DType dtype);
/// Uninitialised memory that is cheap to fill and to read at random.
std::shared_ptr<void> allocate_large(std::size_t bytes);

}  // namespace tutti::detail
