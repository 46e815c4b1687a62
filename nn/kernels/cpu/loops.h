// The kernels that take more than a plain loop to run well on a CPU.
#pragma once

#include <cstdint>

#include "nn/kernels/common/table.h"

namespace tutti::nn::detail {

/// With fewer elements than this for each, threads cost more than they give.
inline constexpr std::int64_t kGrain = 1 << 15;

void run_on_cpu(const Gemm& kernel);
void run_on_cpu(const Map& kernel);
void run_on_cpu(const Copy& kernel);

}  // namespace tutti::nn::detail
