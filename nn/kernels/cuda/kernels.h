// The kernels that nn launches on a GPU.
#pragma once

#include "core/device/cuda/kernel.h"
#include "nn/kernels/common/list.h"
#include "nn/kernels/cuda/layer_norm.h"
#include "nn/kernels/cuda/softmax.h"
#include "nn/kernels/cuda/sums.h"
#include "nn/kernels/cuda/together.h"

namespace tutti::nn::detail {

/// Adds `bias` to each row of a product, where cuBLAS has not.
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

/// `Map` over `length` contiguous elements. An index is a quad.
struct MapQuads {
  std::int64_t count = 0;
  std::int64_t length = 0;
  MapOp op = MapOp::Add;
  float* out = nullptr;
  const float* a = nullptr;
  const float* b = nullptr;
  float scalar = 0;

  TUTTI_HOST_DEVICE void operator()(std::int64_t quad) const {
    const std::int64_t at = quad * kQuad;
    const Quad x = load_quad(a, at, length);
    const Quad y = b == a ? x : load_quad(b, at, length);
    store_quad(out, at, length, [&](int i) { return apply(op, x[i], y[i], scalar); });
  }
};

/// out [operands, samples, heads] gets the address of each matrix. cuBLAS needs these lists for a
/// batch that has two strides.
struct ListMatrices {
  static constexpr int kMostOperands = 15;

  struct Operand {
    const float* data = nullptr;
    std::int64_t sample_stride = 0;
    std::int64_t head_stride = 0;
  };

  std::int64_t count = 0;
  const float** out = nullptr;
  std::int64_t samples = 1;
  std::int64_t heads = 1;
  Operand operands[kMostOperands] = {};

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const Operand& operand = operands[i / heads / samples];
    out[i] = operand.data + i / heads % samples * operand.sample_stride +
             i % heads * operand.head_stride;
  }
};

TUTTI_KERNEL(AddBias)
TUTTI_KERNEL(MapQuads)
TUTTI_KERNEL(ListMatrices)
TUTTI_FOR_EACH_ELEMENT_KERNEL(TUTTI_KERNEL)

TUTTI_BLOCK_KERNEL(ReduceLines)
TUTTI_BLOCK_KERNEL(ReduceStrips)
TUTTI_BLOCK_KERNEL(NormWeightStrips)
TUTTI_BLOCK_KERNEL(ScatterByFirstUse)

#define TUTTI_ROW_KERNEL(Kernel) TUTTI_BLOCK_KERNEL(Block##Kernel)
TUTTI_FOR_EACH_ROW_KERNEL(TUTTI_ROW_KERNEL)
#undef TUTTI_ROW_KERNEL

#define TUTTI_BATCHED_KERNEL(Kernel)         \
  using Kernel##Together = Together<Kernel>; \
  TUTTI_BLOCK_KERNEL(Kernel##Together)
TUTTI_FOR_EACH_BATCHED_KERNEL(TUTTI_BATCHED_KERNEL)
#undef TUTTI_BATCHED_KERNEL

}  // namespace tutti::nn::detail
