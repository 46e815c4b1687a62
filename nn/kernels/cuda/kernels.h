// The kernels that nn launches on a GPU. All but the first are the CPU's own.
#pragma once

#include "core/device/cuda/kernel.h"
#include "nn/kernels/common/list.h"

namespace tutti::nn::detail {

/// Adds `bias` to each row of a product.
struct AddBias {
  std::int64_t count = 0;
  float* out = nullptr;
  const float* bias = nullptr;
  std::int64_t rows = 1;
  std::int64_t width = 1;
  std::int64_t row_stride = 0;
  std::int64_t batch_stride = 0;

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t row = i / width;
    out[row / rows * batch_stride + row % rows * row_stride + i % width] += bias[i % width];
  }
};

TUTTI_KERNEL(AddBias)
TUTTI_FOR_EACH_KERNEL(TUTTI_KERNEL)

}  // namespace tutti::nn::detail
