#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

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

/// The state of a `LabelledData`.
struct Samples {
  Matrix features = {};
  std::vector<std::uint32_t> labels = {};
  std::vector<std::string> classes = {};
  std::vector<float> mean = {};
  std::vector<float> deviation = {};
};

/// Sets `mean` and `deviation`. A constant feature gets the deviation 1.
void standardize(Samples& samples);

}  // namespace tutti::detail
