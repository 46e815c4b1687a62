#include "tests/nn/wide_gemm.h"

#include "nn/kernels/cpu/x86/gemm_kernel.h"

namespace tutti::test {
namespace {

struct SixteenLanes {
  struct Vector {
    __m256 low;
    __m256 high;
  };
  static constexpr int kLanes = 16;
  static constexpr int kMostVectors = 4;

  static Vector all(float value) { return {_mm256_set1_ps(value), _mm256_set1_ps(value)}; }
  static Vector fma(const Vector& a, const Vector& b, const Vector& sum) {
    return {_mm256_fmadd_ps(a.low, b.low, sum.low), _mm256_fmadd_ps(a.high, b.high, sum.high)};
  }
  static Vector load(const float* from) { return load_first(from, kLanes); }
  static void store(float* to, const Vector& value) { store_first(to, value, kLanes); }
  static Vector load_first(const float* from, std::int64_t count) {
    Vector value = all(0);
    __builtin_memcpy(&value, from, count * sizeof(float));
    return value;
  }
  static void store_first(float* to, const Vector& value, std::int64_t count) {
    __builtin_memcpy(to, &value, count * sizeof(float));
  }
};

SixteenLanes::Vector operator+(const SixteenLanes::Vector& a, const SixteenLanes::Vector& b) {
  return {a.low + b.low, a.high + b.high};
}

}  // namespace

void gemm_with_16_lanes(const nn::detail::Gemm& gemm, nn::detail::Scratch scratch) {
  nn::detail::GemmKernel<SixteenLanes>(scratch).run(gemm, {0, gemm.m, 0, gemm.n});
}

}  // namespace tutti::test
