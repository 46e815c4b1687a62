// The one list of kernels. Each is a struct with a `count`, and has the effect of kernel(i) for all
// i below that, which may be 0. The CPU runs just that, unless cpu/loops.h declares a faster way.
#pragma once

#include "nn/kernels/common/channels.h"
#include "nn/kernels/common/dense.h"
#include "nn/kernels/common/layer_norm.h"
#include "nn/kernels/common/selection.h"
#include "nn/kernels/common/softmax.h"
#include "nn/kernels/common/strided.h"
#include "nn/kernels/common/updates.h"
#include "nn/kernels/common/windows.h"

// clang-format off
/// A GPU gives each index a thread, unless cuda/table.cpp knows a faster way.
#define TUTTI_FOR_EACH_ELEMENT_KERNEL(X) \
  X(Map)                                 \
  X(Copy)                                \
  X(Iota)                                \
  X(Compare)                             \
  X(Where)                               \
  X(GatherElements)                      \
  X(ScatterElements)                     \
  X(Unfold)                              \
  X(Fold)                                \
  X(MaxPool)                             \
  X(MaxPoolGrad)                         \
  X(AvgPool)                             \
  X(AvgPoolGrad)                         \
  X(ChannelSums)                         \
  X(ChannelAffine)                       \
  X(Reduce)                              \
  X(ArgMax)                              \
  X(GatherRows)                          \
  X(RandomMask)

/// A GPU gives each index a block of threads, and has a body of its own, named Block<Kernel>.
#define TUTTI_FOR_EACH_ROW_KERNEL(X) \
  X(SoftmaxRows)                     \
  X(SoftmaxGrad)                     \
  X(CrossEntropy)                    \
  X(AttentionWeights)                \
  X(NormaliseRows)                   \
  X(NormaliseRowsGrad)

/// A GPU runs any number of these in one launch. Each writes `count` floats from `written()` on.
#define TUTTI_FOR_EACH_BATCHED_KERNEL(X) \
  X(SgdUpdate)                           \
  X(AdamUpdate)                          \
  X(SquareSums)                          \
  X(ScaleBy)

/// A GPU cuts the work of the last two into other items than their indices.
#define TUTTI_FOR_EACH_KERNEL(X)   \
  TUTTI_FOR_EACH_ELEMENT_KERNEL(X) \
  TUTTI_FOR_EACH_ROW_KERNEL(X)     \
  TUTTI_FOR_EACH_BATCHED_KERNEL(X) \
  X(ScatterRows)                   \
  X(NormWeightGrad)
// clang-format on
