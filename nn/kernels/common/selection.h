// Kernels over contiguous elements of any type: counting, comparing and choosing.
#pragma once

#include <cmath>
#include <cstdint>

#include "nn/kernels/common/strided.h"

namespace tutti::nn::detail {

/// out[i] = i.
struct Iota {
  std::int64_t count = 0;
  DType type = DType::Int64;
  void* out = nullptr;

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    store(type, out, i, {static_cast<double>(i), i});
  }
};

/// An operand with an element for each index or, if `step` is 0, one for all.
struct Elements {
  const void* data = nullptr;
  std::int64_t step = 1;
};

/// For which order of two numbers a comparison holds. A NaN is unordered.
struct Relation {
  bool less = false;
  bool equal = false;
  bool greater = false;
  bool unordered = false;

  /// Without branches, so that loops over it are vectorised.
  template <class T>
  TUTTI_HOST_DEVICE bool holds(T a, T b) const {
    const bool is_unordered = !(a <= b) & !(a > b);
    return (less & (a < b)) | (equal & (a == b)) | (greater & (a > b)) | (unordered & is_unordered);
  }
};

/// A whole number from -2^63 to 2^64, modulo 2^64.
TUTTI_HOST_DEVICE std::uint64_t low_bits(DType type, Number whole) {
  if (!is_float(type)) return static_cast<std::uint64_t>(whole.integer);
  if (whole.real < 0) return static_cast<std::uint64_t>(static_cast<std::int64_t>(whole.real));
  return whole.real < 0x1p64 ? static_cast<std::uint64_t>(whole.real) : 0;
}

/// out = whether `relation` holds between the exact values of `a` and `b`.
struct Compare {
  std::int64_t count = 0;
  Relation relation = {};
  bool* out = nullptr;
  DType a_type = DType::Float32;
  Elements a = {};
  DType b_type = DType::Float32;
  Elements b = {};

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const Number x = load(a_type, a.data, i * a.step);
    const Number y = load(b_type, b.data, i * b.step);
    if (x.real != y.real || (is_float(a_type) && is_float(b_type))) {
      out[i] = relation.holds(x.real, y.real);
      return;
    }
    // Whole numbers that round to one double are close, so their low bits tell them apart.
    const auto difference = static_cast<std::int64_t>(low_bits(a_type, x) - low_bits(b_type, y));
    out[i] = relation.holds<std::int64_t>(difference, 0);
  }
};

template <class Word>
TUTTI_HOST_DEVICE void copy_word(void* out, std::int64_t to, const void* in, std::int64_t from) {
  static_cast<Word*>(out)[to] = static_cast<const Word*>(in)[from];
}

/// out[to] = in[from], bit for bit.
TUTTI_HOST_DEVICE void copy_element(DType type, void* out, std::int64_t to, const void* in,
                                    std::int64_t from) {
  // clang-format off
  switch (size_of(type)) {
    case 1:  return copy_word<std::uint8_t>(out, to, in, from);
    case 2:  return copy_word<std::uint16_t>(out, to, in, from);
    case 4:  return copy_word<std::uint32_t>(out, to, in, from);
    default: return copy_word<std::uint64_t>(out, to, in, from);
  }
  // clang-format on
}

/// out = `a` where the byte of `condition` is not 0, else `b`.
struct Where {
  std::int64_t count = 0;
  DType type = DType::Float32;
  void* out = nullptr;
  const std::uint8_t* condition = nullptr;
  Elements a = {};
  Elements b = {};

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const Elements chosen = condition[i] != 0 ? a : b;
    copy_element(type, out, i, chosen.data, i * chosen.step);
  }
};

/// `indices` [outer, picks, inner] into the middle dimension of [outer, length, inner].
struct Picks {
  const std::int64_t* indices = nullptr;
  std::int64_t picks = 0;
  std::int64_t length = 0;
  std::int64_t inner = 1;
};

/// out [outer, picks, inner] = the picked elements of `in`. A bad index gives NaN, converted.
struct GatherElements {
  std::int64_t count = 0;
  DType type = DType::Float32;
  void* out = nullptr;
  const void* in = nullptr;
  Picks at = {};

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t index = at.indices[i];
    if (index < 0 || index >= at.length) return store(type, out, i, from_real(NAN));
    const std::int64_t outer = i / (at.picks * at.inner);
    copy_element(type, out, i, in, (outer * at.length + index) * at.inner + i % at.inner);
  }
};

/// Adds `in` [outer, picks, inner] to the picked elements of `out`. An item is one of the
/// outer * inner lines, so the order of the sums is fixed. A bad index is skipped.
struct ScatterElements {
  std::int64_t count = 0;
  float* out = nullptr;
  const float* in = nullptr;
  Picks at = {};

  TUTTI_HOST_DEVICE void operator()(std::int64_t line) const {
    const std::int64_t outer = line / at.inner;
    float* sums = out + outer * at.length * at.inner + line % at.inner;
    std::int64_t from = outer * at.picks * at.inner + line % at.inner;
    for (std::int64_t pick = 0; pick < at.picks; ++pick, from += at.inner) {
      const std::int64_t index = at.indices[from];
      if (index >= 0 && index < at.length) sums[index * at.inner] += in[from];
    }
  }
};

}  // namespace tutti::nn::detail
