#pragma once

#include <cstddef>

#include "core/reduce/reduce.h"

namespace tutti::detail {

/// The loops that make up one reduction. An output may be an input, but not overlap it otherwise.
struct Kernels {
  using Combine = void (*)(const std::byte* left, const std::byte* right, std::byte* out,
                           std::size_t count);
  using Divide = void (*)(const std::byte* in, int divisor, std::byte* out, std::size_t count);
  using Convert = void (*)(const std::byte* in, std::byte* out, std::size_t count);

  Combine combine = nullptr;
  Divide divide = nullptr;  ///< Set for `Op::Mean`.
  Convert widen = nullptr;  ///< Set for 16-bit floats, whose other loops work on float32.
  Convert narrow = nullptr;
};

Kernels kernels_for(const Reduction& reduction);

}  // namespace tutti::detail
