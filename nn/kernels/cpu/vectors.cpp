#include "nn/kernels/cpu/vectors.h"

#include <algorithm>
#include <atomic>

namespace tutti::nn::detail {
namespace {

std::atomic<VectorSet> limit = VectorSet::Avx512;

VectorSet detect() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
    return VectorSet::Avx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return VectorSet::Avx2;
#endif
  return VectorSet::Baseline;
}

}  // namespace

VectorSet vector_set() {
  static const VectorSet widest = detect();
  return std::min(widest, limit.load(std::memory_order_relaxed));
}

void limit_vector_set(VectorSet widest) { limit = widest; }

}  // namespace tutti::nn::detail
