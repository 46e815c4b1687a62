// The two 16-bit float types. They only hold values: convert them to `float` to compute.
#pragma once

#include <bit>
#include <cstdint>

namespace tutti {

/// IEEE 754 binary16, for storage. Conversion from `float` rounds to nearest even.
struct float16 {
  std::uint16_t bits = 0;

  constexpr float16() = default;

  constexpr explicit float16(float value) {
    const auto raw = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = raw & 0x7FFFFFFFU;
    std::uint32_t half = 0;
    if (magnitude > 0x7F800000U) {  // NaN
      half = 0x7E00U | ((magnitude >> 13) & 0x3FFU);
    } else if (magnitude >= 0x477FF000U) {  // 65520 and above round to infinity.
      half = 0x7C00U;
    } else if (magnitude >= 0x38800000U) {  // Normal: rebias the exponent, then round.
      half = (magnitude - 0x38000000U + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
    } else {  // Subnormal: floats next to 0.5 are spaced 2^-24 apart, as these are.
      half = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7FFU;
    }
    bits = static_cast<std::uint16_t>(half | ((raw >> 16) & 0x8000U));
  }

  constexpr explicit operator float() const {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    std::uint32_t raw = (magnitude << 13) + 0x38000000U;
    if (magnitude >= 0x7C00U) raw |= 0x7F800000U;
    if (magnitude < 0x400U) {
      raw = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    }
    return std::bit_cast<float>(raw | ((bits & 0x8000U) << 16));
  }
};

/// The upper half of a `float`, for storage. Conversion from `float` rounds to nearest even.
struct bfloat16 {
  std::uint16_t bits = 0;

  constexpr bfloat16() = default;

  constexpr explicit bfloat16(float value) {
    const auto raw = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (raw & 0x7FFFFFFFU) > 0x7F800000U;
    const std::uint32_t rounded = is_nan ? raw | 0x400000U : raw + 0x7FFFU + ((raw >> 16) & 1U);
    bits = static_cast<std::uint16_t>(rounded >> 16);
  }

  constexpr explicit operator float() const {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
  }
};

}  // namespace tutti
