// The costly functions of arrays, by Eigen. An element's result does not depend on its place.
#pragma once

#include <cstdint>

namespace tutti::nn::detail {

/// Each replaces `count` values. `exp` is right only for normal results, and `pow` as
/// `signed_power` needs it.
struct VectorMath {
  void (*exp)(float* values, std::int64_t count);
  void (*tanh)(float* values, std::int64_t count);
  void (*erf)(float* values, std::int64_t count);
  void (*pow)(float* values, std::int64_t count, float exponent);
};

extern const VectorMath kBaselineMath;
/// It also serves AVX-512, for which Eigen has other formulas and so other bits.
extern const VectorMath kAvx2Math;

/// The widest build that this processor can run.
const VectorMath& vector_math();

}  // namespace tutti::nn::detail
