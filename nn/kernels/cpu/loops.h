// How the CPU runs each kernel.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/base/cpu.h"
#include "nn/kernels/common/table.h"
#include "nn/kernels/cpu/pool.h"

namespace tutti::nn::detail {

/// With fewer elements than this for each, threads cost more than they give.
inline constexpr std::int64_t kGrain = 1 << 15;

/// How many items of `elements` each make a thread's worth.
inline std::int64_t grain_for(std::int64_t elements) {
  return kGrain / std::max<std::int64_t>(elements, 1) + 1;
}

template <class Kernel>
void run_each(const Kernel& kernel, std::int64_t elements_per_item) {
  parallel_for(kernel.count, grain_for(elements_per_item),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i) kernel(i);
               });
}

/// Calls `loop(kernel, begin, end)`, compiled for the widest vectors, on ranges that cover `items`.
/// It gets a local copy of the kernel: no store can change that, so its fields stay in registers.
template <class Kernel, class Loop>
void for_each_range(const Kernel& kernel, std::int64_t items, std::int64_t grain,
                    const Loop& loop) {
  parallel_for(items, grain, [&](std::int64_t begin, std::int64_t end) {
    tutti::detail::vectorised([&, begin, end] {
      const Kernel local = kernel;
      loop(local, begin, end);
    });
  });
}

template <class Kernel>
void run_on_cpu(const Kernel& kernel) {
  run_each(kernel, 1);
}

// These take more than that plain loop to run well.
void run_on_cpu(const Gemm& kernel);
void run_on_cpu(const AttentionBlock& block);
void run_on_cpu(const Map& kernel);
void run_on_cpu(const Copy& kernel);
void run_on_cpu(const Compare& kernel);
void run_on_cpu(const Where& kernel);
void run_on_cpu(const ScatterElements& kernel);
void run_on_cpu(const Unfold& kernel);
void run_on_cpu(const Fold& kernel);
void run_on_cpu(const MaxPool& kernel);
void run_on_cpu(const MaxPoolGrad& kernel);
void run_on_cpu(const AvgPool& kernel);
void run_on_cpu(const AvgPoolGrad& kernel);
void run_on_cpu(const ChannelSums& kernel);
void run_on_cpu(const ChannelAffine& kernel);
void run_on_cpu(const Reduce& kernel);
void run_on_cpu(const ArgMax& kernel);
void run_on_cpu(const GatherRows& kernel);
void run_on_cpu(const ScatterRows& kernel);
void run_on_cpu(const SoftmaxRows& kernel);
void run_on_cpu(const SoftmaxGrad& kernel);
void run_on_cpu(const CrossEntropy& kernel);
void run_on_cpu(const AttentionWeights& kernel);
void run_on_cpu(const NormaliseRows& kernel);
void run_on_cpu(const NormaliseRowsGrad& kernel);
void run_on_cpu(const NormWeightGrad& kernel);
void run_on_cpu(const RandomMask& kernel);
void run_on_cpu(const SgdUpdate& kernel);
void run_on_cpu(const AdamUpdate& kernel);
void run_on_cpu(const SquareSums& kernel);
void run_on_cpu(const ScaleBy& kernel);

}  // namespace tutti::nn::detail
