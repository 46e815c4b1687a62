// Strided kernels, run row by row so that the innermost loop is a vector loop.
#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/base/cpu.h"
#include "nn/kernels/cpu/loops.h"
#include "nn/kernels/cpu/pool.h"
#include "nn/kernels/cpu/vector_math.h"

namespace tutti::nn::detail {
namespace {

using tutti::detail::vectorised;

/// Calls `row(offsets, length)` on runs along the innermost dimension that cover the walk.
template <class Row>
void for_each_row(const Walk& walk, std::int64_t count, const Row& row) {
  parallel_for(count, kGrain, [&](std::int64_t begin, std::int64_t end) {
    while (begin < end) {
      const std::int64_t length = std::min(walk.sizes[0] - begin % walk.sizes[0], end - begin);
      row(walk.at(begin), length);
      begin += length;
    }
  });
}

using MapRow = void (*)(float* out, const float* a, const float* b, float scalar, std::int64_t n);

using Staging = std::array<float, 256>;

// A function that needs `VectorMath` runs in three steps over a block of elements: `apply` notes
// the arguments, Eigen replaces them by their results, and `apply` runs again with those.

enum Function { kExp, kTanh, kErf, kPow, kFunctions };

/// Gives `apply` the functions that `call(function, argument)` stands for.
template <class Call>
struct MathBy {
  Call call;

  float exp(float x) const { return call(kExp, x); }
  float tanh(float x) const { return call(kTanh, x); }
  float erf(float x) const { return call(kErf, x); }
  float pow(float x, float /*exponent*/) const { return call(kPow, x); }
};

template <class Call>
MathBy<Call> math_by(Call call) {
  return {call};
}

template <MapOp kOp>
void map_row(float* out, const float* a, const float* b, float scalar, std::int64_t n) {
  vectorised([=] {
    // The compiler works this out.
    bool uses[kFunctions] = {};
    apply(kOp, 0, 0, 0,
          math_by([&](Function function, float x) { return uses[function] = true, x; }));
    if (!uses[kExp] && !uses[kTanh] && !uses[kErf] && !uses[kPow]) {
#pragma omp simd
      for (std::int64_t i = 0; i < n; ++i) out[i] = apply(kOp, a[i], b[i], scalar);
      return;
    }

    const VectorMath& math = vector_math();
    alignas(64) Staging staged[kFunctions];
    for (std::int64_t done = 0; done < n; done += std::ssize(staged[0])) {
      const std::int64_t count = std::min<std::int64_t>(std::ssize(staged[0]), n - done);
      const auto note = [&](std::int64_t i) {
        apply(kOp, a[done + i], b[done + i], scalar,
              math_by([&](Function function, float x) { return staged[function][i] = x; }));
      };
      const auto finish = [&](std::int64_t i) {
        return apply(kOp, a[done + i], b[done + i], scalar,
                     math_by([&](Function function, float) { return staged[function][i]; }));
      };
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) note(i);
      if (uses[kExp]) math.exp(staged[kExp].data(), count);
      if (uses[kTanh]) math.tanh(staged[kTanh].data(), count);
      if (uses[kErf]) math.erf(staged[kErf].data(), count);
      if (uses[kPow]) math.pow(staged[kPow].data(), count, scalar);
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) out[done + i] = finish(i);
    }
  });
}

constexpr auto kMapRows = []<int... kOps>(std::integer_sequence<int, kOps...>) {
  return std::array<MapRow, kMapOpCount>{map_row<static_cast<MapOp>(kOps)>...};
}(std::make_integer_sequence<int, kMapOpCount>());

/// `n` elements that are `stride` apart, side by side: where they are, or in `staging`.
const float* adjacent(const float* data, std::int64_t stride, std::int64_t n, Staging& staging) {
  if (stride == 1) return data;
  if (stride == 0) {
    std::fill_n(staging.data(), n, *data);
  } else {
    for (std::int64_t i = 0; i < n; ++i) staging[i] = data[i * stride];
  }
  return staging.data();
}

void map_staged(const Map& kernel, Offsets at, std::int64_t length) {
  const Offsets step = kernel.walk.strides[0];
  Staging a;
  Staging b;
  Staging result;
  for (std::int64_t done = 0; done < length; done += std::ssize(result)) {
    const std::int64_t n = std::min<std::int64_t>(std::ssize(result), length - done);
    float* out = kernel.out + at.out + done * step.out;
    kMapRows[static_cast<int>(kernel.op)](step.out == 1 ? out : result.data(),
                                          adjacent(kernel.a + at.a + done * step.a, step.a, n, a),
                                          adjacent(kernel.b + at.b + done * step.b, step.b, n, b),
                                          kernel.scalar, n);
    if (step.out == 1) continue;
    for (std::int64_t i = 0; i < n; ++i) out[i * step.out] = result[i];
  }
}

/// Runs `kernel` as a vector loop if it converts contiguous rows from `kFrom` to `kTo`.
template <DType kFrom, DType kTo>
bool convert_rows(const Copy& kernel) {
  const Offsets step = kernel.walk.strides[0];
  if (kernel.a_type != kFrom || kernel.out_type != kTo || step.out != 1 || step.a != 1)
    return false;
  for_each_row(kernel.walk, kernel.count, [&](Offsets at, std::int64_t length) {
    vectorised([out = kernel.out, a = kernel.a, at, length] {
#pragma omp simd
      for (std::int64_t i = 0; i < length; ++i)
        store(kTo, out, at.out + i, load(kFrom, a, at.a + i));
    });
  });
  return true;
}

/// Copies elements of one size unchanged, from an `a` that may be a single one.
template <class Word>
void move_rows(const Copy& kernel, const void* a, bool single) {
  const Offsets step = kernel.walk.strides[0];
  for_each_row(kernel.walk, kernel.count, [&](Offsets at, std::int64_t length) {
    auto* to = static_cast<std::byte*>(kernel.out) + at.out * sizeof(Word);
    const auto* from = static_cast<const std::byte*>(a) + (single ? 0 : at.a) * sizeof(Word);
    const std::int64_t stride = single ? 0 : step.a;
    Word first = 0;
    std::memcpy(&first, from, sizeof first);
    if (step.out == 1 && stride == 1) {
      std::memmove(to, from, length * sizeof(Word));
    } else if (step.out == 1 && stride == 0 && first == 0) {
      std::memset(to, 0, length * sizeof(Word));
    } else {
      for (std::int64_t i = 0; i < length; ++i) {
        std::memmove(to + i * step.out * sizeof(Word), from + i * stride * sizeof(Word),
                     sizeof(Word));
      }
    }
  });
}

void move_elements(const Copy& kernel, const void* a, bool single) {
  const std::size_t size = size_of(kernel.out_type);
  if (size == 1) move_rows<std::uint8_t>(kernel, a, single);
  if (size == 2) move_rows<std::uint16_t>(kernel, a, single);
  if (size == 4) move_rows<std::uint32_t>(kernel, a, single);
  if (size == 8) move_rows<std::uint64_t>(kernel, a, single);
}

}  // namespace

void run_on_cpu(const Map& kernel) {
  const Offsets step = kernel.walk.strides[0];
  for_each_row(kernel.walk, kernel.count, [&](Offsets at, std::int64_t length) {
    if (step.out != 1 || step.a != 1 || step.b != 1) return map_staged(kernel, at, length);
    kMapRows[static_cast<int>(kernel.op)](kernel.out + at.out, kernel.a + at.a, kernel.b + at.b,
                                          kernel.scalar, length);
  });
}

void run_on_cpu(const Copy& kernel) {
  using enum DType;
  if (kernel.a == nullptr) {
    alignas(double) std::byte element[sizeof(double)] = {};
    store(kernel.out_type, element, 0, from_real(kernel.fill));
    return move_elements(kernel, element, true);
  }
  if (kernel.a_type == kernel.out_type) return move_elements(kernel, kernel.a, false);
  if (convert_rows<Float32, Float16>(kernel) || convert_rows<Float16, Float32>(kernel) ||
      convert_rows<Float32, BFloat16>(kernel) || convert_rows<BFloat16, Float32>(kernel) ||
      convert_rows<UInt8, Float32>(kernel)) {
    return;
  }
  const Offsets step = kernel.walk.strides[0];
  for_each_row(kernel.walk, kernel.count, [&](Offsets at, std::int64_t length) {
    for (std::int64_t i = 0; i < length; ++i) {
      kernel.convert({at.out + i * step.out, at.a + i * step.a});
    }
  });
}

}  // namespace tutti::nn::detail
