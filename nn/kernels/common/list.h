// The one list of kernels. Each is a struct with a `count`, and has the effect of kernel(i) for all
// i below that, which may be 0. A GPU runs just that, and so does the CPU unless cpu/loops.h
// declares a faster way.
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
#define TUTTI_FOR_EACH_KERNEL(X) \
  X(Map)                         \
  X(Copy)                        \
  X(Iota)                        \
  X(Compare)                     \
  X(Where)                       \
  X(GatherElements)              \
  X(ScatterElements)             \
  X(Unfold)                      \
  X(Fold)                        \
  X(MaxPool)                     \
  X(MaxPoolGrad)                 \
  X(AvgPool)                     \
  X(AvgPoolGrad)                 \
  X(ChannelSums)                 \
  X(ChannelAffine)               \
  X(Reduce)                      \
  X(ArgMax)                      \
  X(GatherRows)                  \
  X(ScatterRows)                 \
  X(SoftmaxRows)                 \
  X(SoftmaxGrad)                 \
  X(CrossEntropy)                \
  X(AttentionWeights)            \
  X(NormaliseRows)               \
  X(NormaliseRowsGrad)           \
  X(NormWeightGrad)              \
  X(RandomMask)                  \
  X(SgdUpdate)                   \
  X(AdamUpdate)
// clang-format on
