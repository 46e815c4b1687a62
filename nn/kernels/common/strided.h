// Kernels over strided elements: float32 functions, and copies between types.
#pragma once

#include <cmath>
#include <cstdint>

#include <tutti/view.h>

#include "core/base/host_device.h"
#include "nn/kernels/common/functions.h"

namespace tutti::nn::detail {

inline constexpr int kMaxDims = 8;

/// Distances in elements, for a result and up to two inputs.
struct Offsets {
  std::int64_t out = 0;
  std::int64_t a = 0;
  std::int64_t b = 0;
};

/// A walk over a shape in row-major order. Dimensions are listed innermost first, at least one.
struct Walk {
  int dims = 1;
  std::int64_t sizes[kMaxDims] = {1};
  Offsets strides[kMaxDims] = {};

  TUTTI_HOST_DEVICE Offsets at(std::int64_t index) const {
    Offsets offsets;
    for (int d = 0; d < dims; ++d) {
      std::int64_t position = index;
      if (d + 1 < dims) {
        index /= sizes[d];
        position -= index * sizes[d];
      }
      offsets.out += position * strides[d].out;
      offsets.a += position * strides[d].a;
      offsets.b += position * strides[d].b;
    }
    return offsets;
  }
};

/// out = op(a, b, scalar). `b` is `a` for a function of one input; `out` may be either.
struct Map {
  std::int64_t count = 0;
  Walk walk = {};
  MapOp op = MapOp::Add;
  float* out = nullptr;
  const float* a = nullptr;
  const float* b = nullptr;
  float scalar = 0;

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const Offsets at = walk.at(i);
    out[at.out] = apply(op, a[at.a], b[at.b], scalar);
  }
};

/// An element of any type on its way to another. Integers stay exact, and wrap.
struct Number {
  double real = 0;
  std::int64_t integer = 0;
};

TUTTI_HOST_DEVICE Number from_real(double value) {
  return {value, fabs(value) < 0x1p63 ? static_cast<std::int64_t>(value) : 0};
}

template <class T>
TUTTI_HOST_DEVICE Number load_integer(const void* data, std::int64_t at) {
  const T value = static_cast<const T*>(data)[at];
  return {static_cast<double>(value), static_cast<std::int64_t>(value)};
}

template <class T>
TUTTI_HOST_DEVICE Number load_float(const void* data, std::int64_t at) {
  return from_real(static_cast<float>(static_cast<const T*>(data)[at]));
}

template <class T, class Value>
TUTTI_HOST_DEVICE void store_as(void* data, std::int64_t at, Value value) {
  static_cast<T*>(data)[at] = static_cast<T>(value);
}

TUTTI_HOST_DEVICE Number load(DType type, const void* data, std::int64_t at) {
  // clang-format off
  switch (type) {
    case DType::Float16:  return load_float<float16>(data, at);
    case DType::BFloat16: return load_float<bfloat16>(data, at);
    case DType::Float32:  return load_float<float>(data, at);
    case DType::Float64:  return from_real(static_cast<const double*>(data)[at]);
    case DType::Int8:     return load_integer<std::int8_t>(data, at);
    case DType::Int32:    return load_integer<std::int32_t>(data, at);
    case DType::UInt32:   return load_integer<std::uint32_t>(data, at);
    case DType::Int64:    return load_integer<std::int64_t>(data, at);
    case DType::UInt64:   return load_integer<std::uint64_t>(data, at);
    default:              return load_integer<std::uint8_t>(data, at);
  }
  // clang-format on
}

TUTTI_HOST_DEVICE void store(DType type, void* data, std::int64_t at, Number value) {
  // clang-format off
  switch (type) {
    case DType::Float16:  return store_as<float16>(data, at, static_cast<float>(value.real));
    case DType::BFloat16: return store_as<bfloat16>(data, at, static_cast<float>(value.real));
    case DType::Float32:  return store_as<float>(data, at, value.real);
    case DType::Float64:  return store_as<double>(data, at, value.real);
    case DType::Int8:
    case DType::UInt8:    return store_as<std::uint8_t>(data, at, value.integer);
    case DType::Int32:
    case DType::UInt32:   return store_as<std::uint32_t>(data, at, value.integer);
    case DType::Int64:
    case DType::UInt64:   return store_as<std::int64_t>(data, at, value.integer);
    case DType::Bool:     return store_as<bool>(data, at, value.real != 0);
  }
  // clang-format on
}

/// out = a, converted; or out = `fill`, where `a` is null.
struct Copy {
  std::int64_t count = 0;
  Walk walk = {};
  DType out_type = DType::Float32;
  void* out = nullptr;
  DType a_type = DType::Float32;
  const void* a = nullptr;
  double fill = 0;

  TUTTI_HOST_DEVICE void convert(Offsets at) const {
    store(out_type, out, at.out, a != nullptr ? load(a_type, a, at.a) : from_real(fill));
  }
  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const { convert(walk.at(i)); }
};

}  // namespace tutti::nn::detail
