// The kernels that nn launches on a GPU. All but the first are the CPU's own.
#pragma once

#include "core/device/cuda/kernel.h"
#include "nn/kernels/common/dense.h"
#include "nn/kernels/common/strided.h"
#include "nn/kernels/common/updates.h"

namespace tutti::nn::detail {

/// Adds `bias` to each row of `out`.
struct AddBias {
  std::int64_t count = 0;
  float* out = nullptr;
  const float* bias = nullptr;
  std::int64_t width = 1;

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const { out[i] += bias[i % width]; }
};

TUTTI_KERNEL(AddBias)
TUTTI_KERNEL(Map)
TUTTI_KERNEL(Copy)
TUTTI_KERNEL(Reduce)
TUTTI_KERNEL(ArgMax)
TUTTI_KERNEL(GatherRows)
TUTTI_KERNEL(ScatterRows)
TUTTI_KERNEL(CrossEntropy)
TUTTI_KERNEL(RandomMask)
TUTTI_KERNEL(SgdUpdate)
TUTTI_KERNEL(AdamUpdate)

}  // namespace tutti::nn::detail
