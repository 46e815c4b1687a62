// Four adjacent floats, which a GPU loads or stores with one instruction. A thread takes the same
// quads however a row is aligned, so that alignment changes the speed but never a bit.
#pragma once

#include <cstdint>

#include "core/base/host_device.h"

namespace tutti::nn::detail {

inline constexpr int kQuad = 4;

struct alignas(16) Quad {
  float values[kQuad];

  TUTTI_HOST_DEVICE float operator[](int i) const { return values[i]; }
};

template <class ValueAt>
TUTTI_HOST_DEVICE Quad quad_of(const ValueAt& value_at) {
  return {{value_at(0), value_at(1), value_at(2), value_at(3)}};
}

TUTTI_HOST_DEVICE bool is_quad_aligned(const float* data) {
  return reinterpret_cast<std::uintptr_t>(data) % alignof(Quad) == 0;
}

/// From `row[at]` on, with `padding` from `length` on.
TUTTI_HOST_DEVICE Quad load_quad(const float* row, std::int64_t at, std::int64_t length,
                                 float padding = 0) {
  if (at + kQuad <= length && is_quad_aligned(row + at)) {
    return *reinterpret_cast<const Quad*>(row + at);
  }
  return quad_of([&](int i) { return at + i < length ? row[at + i] : padding; });
}

/// Sets `row[at + i]` to `value_at(i)`, as far as the row goes.
template <class ValueAt>
TUTTI_HOST_DEVICE void store_quad(float* row, std::int64_t at, std::int64_t length,
                                  const ValueAt& value_at) {
  const Quad quad = quad_of(value_at);
  if (at + kQuad <= length && is_quad_aligned(row + at)) {
    *reinterpret_cast<Quad*>(row + at) = quad;
    return;
  }
  for (int i = 0; i < kQuad; ++i) {
    if (at + i < length) row[at + i] = quad[i];
  }
}

}  // namespace tutti::nn::detail
