// Choosing vector instructions at run time.
#pragma once

#include "core/base/internal.h"

namespace tutti::nn::detail {

/// `Baseline` is what the compiler may assume: SSE2, or NEON.
enum class VectorSet { Baseline, Avx2, Avx512 };

/// The widest set that the processor has, up to the limit.
TUTTI_INTERNAL VectorSet vector_set();
/// Lets tests and benchmarks reach the narrower kernels.
TUTTI_INTERNAL void limit_vector_set(VectorSet widest);

#ifdef __x86_64__
template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] void run_with_avx2(Loop loop) {
  loop();
}

template <class Loop>
[[gnu::target("avx512f,avx512vl,avx512dq,avx512bw"), gnu::flatten]] void run_with_avx512(
    Loop loop) {
  loop();
}
#endif

/// Runs `loop`, compiled for the widest vectors at hand. Every version gives the same bits.
template <class Loop>
void vectorised(const Loop& loop) {
#ifdef __x86_64__
  if (vector_set() == VectorSet::Avx512) return run_with_avx512(loop);
  if (vector_set() == VectorSet::Avx2) return run_with_avx2(loop);
#endif
  loop();
}

}  // namespace tutti::nn::detail
