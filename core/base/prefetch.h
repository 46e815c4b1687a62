// Asking for cache lines ahead of their use.
#pragma once

#include <cstddef>

#include "core/base/arithmetic.h"

namespace tutti::detail {

/// About as many bytes as pass while one line comes from a far core.
inline constexpr std::size_t kPrefetchDistance = 2048;

inline void prefetch(const std::byte* start, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(start + at);
}

/// Takes the lines away from other cores at once. A read and then a write would ask them twice.
inline void prefetch_to_write(const std::byte* start, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += kCacheLine) {
#ifdef __x86_64__
    asm volatile("prefetchw (%0)" : : "r"(start + at));  // Compilers use it only with -mprfchw.
#else
    __builtin_prefetch(start + at, 1);
#endif
  }
}

}  // namespace tutti::detail
