#include "nn/kernels/cpu/x86/gemm_kernel.h"

namespace tutti::nn::detail {
namespace {

struct Avx512 {
  using Vector = __m512;
  static constexpr int kLanes = 16;
  static constexpr int kMostVectors = 4;

  static __mmask16 first(std::int64_t count) { return (1U << count) - 1; }

  static Vector all(float value) { return _mm512_set1_ps(value); }
  static Vector fma(Vector a, Vector b, Vector sum) { return _mm512_fmadd_ps(a, b, sum); }
  static Vector load(const float* from) { return _mm512_loadu_ps(from); }
  static void store(float* to, Vector value) { _mm512_storeu_ps(to, value); }
  static Vector load_first(const float* from, std::int64_t count) {
    return _mm512_maskz_loadu_ps(first(count), from);
  }
  static void store_first(float* to, Vector value, std::int64_t count) {
    _mm512_mask_storeu_ps(to, first(count), value);
  }
};

}  // namespace

void gemm_with_avx512(const Gemm& gemm, Tile tile, Scratch scratch) {
  GemmKernel<Avx512>(scratch).run(gemm, tile);
}

}  // namespace tutti::nn::detail
