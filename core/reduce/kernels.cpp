#include "core/reduce/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#include "core/base/cpu.h"
#include "core/reduce/operators.h"

#if defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed"  // Sanitizers keep loops from being vectorised.
#endif

namespace tutti::detail {
namespace {

template <class T>
[[gnu::always_inline]] inline T load(const std::byte* elements, std::size_t index) {
  T value;
  std::memcpy(&value, elements + index * sizeof(T), sizeof(T));
  return value;
}

/// Sets out[i] = element(i). The compiler is told that iterations are independent: it would not use
/// vectors on finding that `out` is an input.
template <class T, class Function>
[[gnu::always_inline]] inline void generate(std::byte* out, std::size_t count, Function element) {
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (std::size_t index = 0; index < count; ++index) {
    const T value = element(index);
    std::memcpy(out + index * sizeof(T), &value, sizeof(T));
  }
}

template <class T, class Operator>
void combine(const std::byte* left, const std::byte* right, std::byte* out, std::size_t count) {
  generate<T>(out, count, [=](std::size_t i) {
    return static_cast<T>(Operator{}(load<T>(left, i), load<T>(right, i)));
  });
}

template <class T>
void divide(const std::byte* in, int divisor, std::byte* out, std::size_t count) {
  generate<T>(out, count, [=](std::size_t i) { return load<T>(in, i) / static_cast<T>(divisor); });
}

template <class From, class To>
void convert(const std::byte* in, std::byte* out, std::size_t count) {
  generate<To>(out, count, [=](std::size_t i) { return static_cast<To>(load<From>(in, i)); });
}

template <class Target, class T, class Operator>
constexpr Kernels::Combine kCombine = Target::template run<combine<T, Operator>>;

#if defined(__x86_64__)
// No compiler finds these instructions for the portable conversions.
[[gnu::target("avx2,f16c")]] void widen_with_f16c(const std::byte* in, std::byte* out,
                                                  std::size_t count) {
  for (; count >= 8; count -= 8, in += 16, out += 32) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(in));
    _mm256_storeu_ps(reinterpret_cast<float*>(out), _mm256_cvtph_ps(halves));
  }
  convert<float16, float>(in, out, count);
}

[[gnu::target("avx2,f16c")]] void narrow_with_f16c(const std::byte* in, std::byte* out,
                                                   std::size_t count) {
  for (; count >= 8; count -= 8, in += 32, out += 16) {
    const __m256 floats = _mm256_loadu_ps(reinterpret_cast<const float*>(in));
    _mm_storeu_si128(reinterpret_cast<__m128i_u*>(out),
                     _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
  }
  convert<float, float16>(in, out, count);
}
#endif

template <class Target, class T>
Kernels float_kernels(Op op) {
  if (op == Op::Min) return {kCombine<Target, T, Min>};
  if (op == Op::Max) return {kCombine<Target, T, Max>};
  if (op == Op::Product) return {kCombine<Target, T, std::multiplies<>>};
  Kernels kernels{kCombine<Target, T, std::plus<>>};
  if (op == Op::Mean) kernels.divide = Target::template run<divide<T>>;
  return kernels;
}

template <class Target, class Half>
Kernels half_kernels(Op op) {
  const Kernels wide = float_kernels<Target, float>(op);
#if defined(__x86_64__)
  if (std::is_same_v<Half, float16> && !std::is_same_v<Target, BaselineTarget>) {
    return {wide.combine, wide.divide, widen_with_f16c, narrow_with_f16c};
  }
#endif
  return {wide.combine, wide.divide, Target::template run<convert<Half, float>>,
          Target::template run<convert<float, Half>>};
}

template <class Target, class T>
Kernels integer_kernels(Op op) {
  using Bits = std::make_unsigned_t<T>;  // Wraps, where signed overflow would be undefined.
  if (op == Op::Min) return {kCombine<Target, T, Min>};
  if (op == Op::Max) return {kCombine<Target, T, Max>};
  if (op == Op::Product) return {kCombine<Target, Bits, std::multiplies<>>};
  if (op == Op::And) return {kCombine<Target, Bits, std::bit_and<>>};
  if (op == Op::Or) return {kCombine<Target, Bits, std::bit_or<>>};
  if (op == Op::Xor) return {kCombine<Target, Bits, std::bit_xor<>>};
  return {kCombine<Target, Bits, std::plus<>>};
}

template <class Target>
Kernels select(DType dtype, Op op) {
  switch (dtype) {
    case DType::Float16:
      return half_kernels<Target, float16>(op);
    case DType::BFloat16:
      return half_kernels<Target, bfloat16>(op);
    case DType::Float32:
      return float_kernels<Target, float>(op);
    case DType::Float64:
      return float_kernels<Target, double>(op);
    case DType::Int8:
      return integer_kernels<Target, std::int8_t>(op);
    case DType::UInt8:
      return integer_kernels<Target, std::uint8_t>(op);
    case DType::Int32:
      return integer_kernels<Target, std::int32_t>(op);
    case DType::UInt32:
      return integer_kernels<Target, std::uint32_t>(op);
    case DType::Int64:
      return integer_kernels<Target, std::int64_t>(op);
    case DType::UInt64:
      return integer_kernels<Target, std::uint64_t>(op);
    case DType::Bool:
      break;
  }
  return integer_kernels<Target, std::uint8_t>(op == Op::Sum ? Op::Or : op);
}

}  // namespace

Kernels kernels_for(const Reduction& reduction) {
  return with_target(
      [&](auto target) { return select<decltype(target)>(reduction.dtype, reduction.op); });
}

}  // namespace tutti::detail
