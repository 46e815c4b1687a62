#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

namespace tutti::detail {

inline constexpr std::size_t kCacheLine = 64;

/// For a `value` of 0 or more. It cannot overflow.
template <std::integral T>
constexpr T divide_up(T value, std::type_identity_t<T> divisor) {
  return value / divisor + (value % divisor == 0 ? 0 : 1);
}

template <std::integral T>
constexpr T round_up(T value, std::type_identity_t<T> unit) {
  return divide_up(value, unit) * unit;
}

}  // namespace tutti::detail
