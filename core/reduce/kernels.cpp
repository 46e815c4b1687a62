#include "core/reduce/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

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
struct CombineLoop {
  [[gnu::always_inline]] static void run(const std::byte* left, const std::byte* right,
                                         std::byte* out, std::size_t count) {
    generate<T>(out, count, [=](std::size_t i) {
      return static_cast<T>(Operator{}(load<T>(left, i), load<T>(right, i)));
    });
  }
};

template <class T>
struct DivideLoop {
  [[gnu::always_inline]] static void run(const std::byte* in, int divisor, std::byte* out,
                                         std::size_t count) {
    generate<T>(out, count,
                [=](std::size_t i) { return load<T>(in, i) / static_cast<T>(divisor); });
  }
};

template <class From, class To>
struct ConvertLoop {
  [[gnu::always_inline]] static void run(const std::byte* in, std::byte* out, std::size_t count) {
    generate<To>(out, count, [=](std::size_t i) { return static_cast<To>(load<From>(in, i)); });
  }
};

// Each of these compiles a loop for one instruction set.
struct Portable {
  template <class Loop, class... Args>
  [[gnu::flatten]] static void run(Args... args) {
    Loop::run(args...);
  }
  static void widen_float16(const std::byte* in, std::byte* out, std::size_t count) {
    ConvertLoop<float16, float>::run(in, out, count);
  }
  static void narrow_float16(const std::byte* in, std::byte* out, std::size_t count) {
    ConvertLoop<float, float16>::run(in, out, count);
  }
};

#if defined(__x86_64__)
struct Avx2 {
  template <class Loop, class... Args>
  [[gnu::target("avx2"), gnu::flatten]] static void run(Args... args) {
    Loop::run(args...);
  }
  [[gnu::target("avx2,f16c")]] static void widen_float16(const std::byte* in, std::byte* out,
                                                         std::size_t count) {
    for (; count >= 8; count -= 8, in += 16, out += 32) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(in));
      _mm256_storeu_ps(reinterpret_cast<float*>(out), _mm256_cvtph_ps(halves));
    }
    Portable::widen_float16(in, out, count);
  }
  [[gnu::target("avx2,f16c")]] static void narrow_float16(const std::byte* in, std::byte* out,
                                                          std::size_t count) {
    for (; count >= 8; count -= 8, in += 32, out += 16) {
      const __m256 floats = _mm256_loadu_ps(reinterpret_cast<const float*>(in));
      _mm_storeu_si128(reinterpret_cast<__m128i_u*>(out),
                       _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    }
    Portable::narrow_float16(in, out, count);
  }
};

struct Avx512 : Avx2 {
  template <class Loop, class... Args>
  [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] static void run(
      Args... args) {
    Loop::run(args...);
  }
};
#endif

template <class Set, class T, class Operator>
constexpr Kernels::Combine kCombine = Set::template run<CombineLoop<T, Operator>>;

template <class Set, class T>
Kernels float_kernels(Op op) {
  if (op == Op::Min) return {kCombine<Set, T, Min>};
  if (op == Op::Max) return {kCombine<Set, T, Max>};
  if (op == Op::Product) return {kCombine<Set, T, std::multiplies<>>};
  Kernels kernels{kCombine<Set, T, std::plus<>>};
  if (op == Op::Mean) kernels.divide = Set::template run<DivideLoop<T>>;
  return kernels;
}

template <class Set, class T>
Kernels integer_kernels(Op op) {
  using Bits = std::make_unsigned_t<T>;  // Wraps, where signed overflow would be undefined.
  if (op == Op::Min) return {kCombine<Set, T, Min>};
  if (op == Op::Max) return {kCombine<Set, T, Max>};
  if (op == Op::Product) return {kCombine<Set, Bits, std::multiplies<>>};
  if (op == Op::And) return {kCombine<Set, Bits, std::bit_and<>>};
  if (op == Op::Or) return {kCombine<Set, Bits, std::bit_or<>>};
  if (op == Op::Xor) return {kCombine<Set, Bits, std::bit_xor<>>};
  return {kCombine<Set, Bits, std::plus<>>};
}

template <class Set>
Kernels select(DType dtype, Op op) {
  switch (dtype) {
    case DType::Float16: {
      const Kernels wide = float_kernels<Set, float>(op);
      return {wide.combine, wide.divide, Set::widen_float16, Set::narrow_float16};
    }
    case DType::BFloat16: {
      const Kernels wide = float_kernels<Set, float>(op);
      return {wide.combine, wide.divide, Set::template run<ConvertLoop<bfloat16, float>>,
              Set::template run<ConvertLoop<float, bfloat16>>};
    }
    case DType::Float32:
      return float_kernels<Set, float>(op);
    case DType::Float64:
      return float_kernels<Set, double>(op);
    case DType::Int8:
      return integer_kernels<Set, std::int8_t>(op);
    case DType::UInt8:
      return integer_kernels<Set, std::uint8_t>(op);
    case DType::Int32:
      return integer_kernels<Set, std::int32_t>(op);
    case DType::UInt32:
      return integer_kernels<Set, std::uint32_t>(op);
    case DType::Int64:
      return integer_kernels<Set, std::int64_t>(op);
    case DType::UInt64:
      return integer_kernels<Set, std::uint64_t>(op);
    case DType::Bool:
      break;
  }
  return integer_kernels<Set, std::uint8_t>(op == Op::Sum ? Op::Or : op);
}

}  // namespace

const std::vector<InstructionSet>& instruction_sets() {
  static const auto* const sets = [] {  // Never freed: a progress thread may outlast statics.
    auto* found = new std::vector{InstructionSet::Portable};
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2")) found->push_back(InstructionSet::Avx2);
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      found->push_back(InstructionSet::Avx512);
    }
#endif
    return found;
  }();
  return *sets;
}

Kernels kernels_for(const Reduction& reduction) {
#if defined(__x86_64__)
  if (reduction.instructions == InstructionSet::Avx512) {
    return select<Avx512>(reduction.dtype, reduction.op);
  }
  if (reduction.instructions == InstructionSet::Avx2) {
    return select<Avx2>(reduction.dtype, reduction.op);
  }
#endif
  return select<Portable>(reduction.dtype, reduction.op);
}

}  // namespace tutti::detail
