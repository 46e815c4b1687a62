// Tutti's own arithmetic for reductions on a GPU, where NCCL's would break its rules.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tutti/view.h>

#include "core/device/cuda/kernel.h"
#include "core/reduce/operators.h"

namespace tutti::detail {

/// Combines `slices` runs of `count` elements, which lie end to end at `in`, as `reduce` does on
/// the CPU. `out` may be the first of them.
struct CombineSlices {
  std::int64_t count = 0;
  void* out = nullptr;
  const void* in = nullptr;
  int slices = 1;
  DType dtype = DType::Float32;
  Op op = Op::Sum;
  /// What `Op::Mean` divides the sum by.
  int divisor = 1;

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    // clang-format off
    switch (dtype) {
      case DType::Float16:  return run<float16, float>(i);
      case DType::BFloat16: return run<bfloat16, float>(i);
      case DType::Float32:  return run<float>(i);
      case DType::Float64:  return run<double>(i);
      case DType::Int8:     return run<std::int8_t>(i);
      case DType::Int32:    return run<std::int32_t>(i);
      case DType::UInt32:   return run<std::uint32_t>(i);
      case DType::Int64:    return run<std::int64_t>(i);
      case DType::UInt64:   return run<std::uint64_t>(i);
      case DType::UInt8:
      case DType::Bool:     return run<std::uint8_t>(i);
    }
    // clang-format on
  }

 private:
  template <class T>
  TUTTI_HOST_DEVICE T combine(T left, T right) const {
    if (op == Op::Min) return Min{}(left, right);
    if (op == Op::Max) return Max{}(left, right);
    if constexpr (std::is_floating_point_v<T>) {
      return op == Op::Product ? left * right : left + right;
    } else {
      using Bits = std::make_unsigned_t<T>;  // Wraps, where signed overflow would be undefined.
      const auto a = static_cast<Bits>(left);
      const auto b = static_cast<Bits>(right);
      if (op == Op::Product) return static_cast<T>(a * b);
      if (op == Op::And) return static_cast<T>(a & b);
      if (op == Op::Xor) return static_cast<T>(a ^ b);
      return static_cast<T>(op == Op::Or || dtype == DType::Bool ? a | b : a + b);
    }
  }

  template <class Stored, class Wide = Stored>
  TUTTI_HOST_DEVICE void run(std::int64_t i) const {
    // Finished subtrees wait on a stack, and merge as the carries of a binary counter do.
    Wide subtrees[32];
    int depth = 0;
    Wide total{};
    for (int slice = 0; slice < slices; ++slice) {
      total = static_cast<Wide>(static_cast<const Stored*>(in)[slice * count + i]);
      for (int carry = slice; carry % 2 == 1; carry /= 2) total = combine(subtrees[--depth], total);
      subtrees[depth++] = total;
    }
    for (int left = depth - 2; left >= 0; --left) total = combine(subtrees[left], total);
    if constexpr (std::is_floating_point_v<Wide>) {
      if (op == Op::Mean) total /= static_cast<Wide>(divisor);
    }
    static_cast<Stored*>(out)[i] = static_cast<Stored>(total);
  }
};

TUTTI_KERNEL(CombineSlices)

}  // namespace tutti::detail
