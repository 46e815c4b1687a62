#include "nn/kernels/cpu/x86/gemm_kernel.h"

namespace tutti::nn::detail {
namespace {

struct Avx2 {
  using Vector = __m256;
  static constexpr int kLanes = 8;
  static constexpr int kMostVectors = 2;

  static __m256i first(std::int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }

  static Vector all(float value) { return _mm256_set1_ps(value); }
  static Vector fma(Vector a, Vector b, Vector sum) { return _mm256_fmadd_ps(a, b, sum); }
  static Vector load(const float* from) { return _mm256_loadu_ps(from); }
  static void store(float* to, Vector value) { _mm256_storeu_ps(to, value); }
  static Vector load_first(const float* from, std::int64_t count) {
    return _mm256_maskload_ps(from, first(count));
  }
  static void store_first(float* to, Vector value, std::int64_t count) {
    _mm256_maskstore_ps(to, first(count), value);
  }
};

}  // namespace

void gemm_with_avx2(const Gemm& gemm, Tile tile, Scratch scratch) {
  GemmKernel<Avx2>(scratch).run(gemm, tile);
}

}  // namespace tutti::nn::detail
