#pragma once

#include "nn/kernels/cpu/gemm.h"

namespace tutti::test {

/// The x86 gemm with the shape of AVX-512's vectors, made of pairs of AVX2's. It needs AVX2.
void gemm_with_16_lanes(const nn::detail::Gemm& gemm, nn::detail::Scratch scratch);

}  // namespace tutti::test
