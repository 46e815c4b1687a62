// The float32 functions of one or two elements.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/base/host_device.h"

namespace tutti::nn::detail {

/// In the `...Grad` functions `a` is the result's gradient, and `b` the value named beside them.
enum class MapOp : std::uint8_t {
  Add,
  Subtract,
  Multiply,
  Divide,
  AddScaled,
  Equal,
  AddScalar,
  MultiplyScalar,
  DivideByScalar,
  DivideScalar,
  AtLeast,
  AtMost,
  Pow,
  Cube,
  InverseSquare,
  InverseRoot,
  Abs,
  Exp,
  Log,
  Sqrt,
  Erf,
  Sin,
  Cos,
  Relu,
  Gelu,
  GeluTanh,
  Silu,
  Tanh,
  Sigmoid,
  AbsGrad,       // input
  ReluGrad,      // result
  GeluGrad,      // input
  GeluTanhGrad,  // input
  SiluGrad,      // input
  ErfGrad,       // input
  TanhGrad,      // result
  SigmoidGrad,   // result
  ClipFactor,
};
inline constexpr int kMapOpCount = static_cast<int>(MapOp::ClipFactor) + 1;

/// The functions that are costly for one element at a time. The CPU brings its own, for arrays.
struct ScalarMath {
  TUTTI_HOST_DEVICE static float exp(float x) { return expf(x); }
  TUTTI_HOST_DEVICE static float tanh(float x) { return tanhf(x); }
  TUTTI_HOST_DEVICE static float erf(float x) { return erff(x); }
  TUTTI_HOST_DEVICE static float pow(float x, float exponent) { return powf(x, exponent); }
};

/// Below this, `exp` nears the subnormal numbers, where vector code is slow and wrong.
inline constexpr float kLeastExponent = -80;

template <class Math>
TUTTI_HOST_DEVICE float exp_or_zero(const Math& math, float x) {
  const float power = math.exp(x < kLeastExponent ? 0.0F : x);
  return x < kLeastExponent ? 0.0F : power;
}

template <class Math>
TUTTI_HOST_DEVICE float exp_of_any(const Math& math, float x) {
  const bool is_small = x < kLeastExponent;
  return exp_or_zero(math, is_small ? x + 40 : x) * (is_small ? 4.2483543e-18F : 1.0F);
}

template <class Math>
TUTTI_HOST_DEVICE float logistic(const Math& math, float x) {
  return 1 / (1 + exp_or_zero(math, -x));
}

/// C's `pow`, from one that needs to be right only for a base of 0 or more, other than 1.
template <class Math>
TUTTI_HOST_DEVICE float signed_power(const Math& math, float x, float exponent) {
  const float of_magnitude = math.pow(fabsf(x), exponent);
  const float power = exponent == 0 || fabsf(x) == 1 ? 1.0F : of_magnitude;
  if (floorf(exponent) != exponent) return x < 0 && x != -INFINITY ? NAN : power;
  return exponent - 2 * floorf(exponent / 2) == 1 ? copysignf(power, x) : power;
}

template <class Math>
TUTTI_HOST_DEVICE float error_function(const Math& math, float x) {
  const float value = math.erf(x);
  // An approximation may end a little off 1, which a large factor would magnify.
  return fabsf(x) > 3.9F || fabsf(value) > 1 ? copysignf(1, x) : value;
}

template <class Math>
TUTTI_HOST_DEVICE float normal_cdf(const Math& math, float x) {
  return 0.5F * (1 + error_function(math, x * 0.70710678F));
}

/// (1 + tanh(u)) / 2 is logistic(2u), so these are twice the usual constants.
inline constexpr float kGeluLinear = 1.5957691F;
inline constexpr float kGeluCubic = 0.071354816F;

template <class Math>
TUTTI_HOST_DEVICE float gelu_gate(const Math& math, float x) {
  return logistic(math, x * (kGeluLinear + kGeluCubic * x * x));
}

/// The derivative of x * gate, for a logistic gate whose argument has `slope`.
TUTTI_HOST_DEVICE float gated_slope(float x, float gate, float slope) {
  return gate + x * (gate * (1 - gate)) * slope;
}

/// Each case calls each of `math`'s functions at most once, and never on the result of another.
template <class Math = ScalarMath>
TUTTI_HOST_DEVICE float apply(MapOp op, float a, float b, float scalar, const Math& math = {}) {
  // clang-format off
  switch (op) {
    case MapOp::Add:            return a + b;
    case MapOp::Subtract:       return a - b;
    case MapOp::Multiply:       return a * b;
    case MapOp::Divide:         return a / b;
    case MapOp::AddScaled:      return a + scalar * b;
    case MapOp::Equal:          return a == b ? 1.0F : 0.0F;
    case MapOp::AddScalar:      return a + scalar;
    case MapOp::MultiplyScalar: return a * scalar;
    case MapOp::DivideByScalar: return a / scalar;
    case MapOp::DivideScalar:   return scalar / a;
    case MapOp::AtLeast:        return a < scalar ? scalar : a;
    case MapOp::AtMost:         return a > scalar ? scalar : a;
    case MapOp::Pow:            return signed_power(math, a, scalar);
    case MapOp::Cube:           return a * a * a;
    case MapOp::InverseSquare:  return 1 / (a * a);
    case MapOp::InverseRoot:    return 1 / sqrtf(a);
    case MapOp::Abs:            return fabsf(a);
    case MapOp::Exp:            return exp_of_any(math, a);
    case MapOp::Log:            return logf(a);
    case MapOp::Sqrt:           return sqrtf(a);
    case MapOp::Erf:            return error_function(math, a);
    case MapOp::Sin:            return sinf(a);
    case MapOp::Cos:            return cosf(a);
    case MapOp::Relu:           return a < 0 ? 0.0F : a;  // Keeps a NaN.
    case MapOp::Gelu:           return a * normal_cdf(math, a);
    case MapOp::GeluTanh:       return a * gelu_gate(math, a);
    case MapOp::Silu:           return a * logistic(math, a);
    case MapOp::Tanh:           return math.tanh(a);
    case MapOp::Sigmoid:        return logistic(math, a);
    case MapOp::AbsGrad:        return b == 0 ? 0.0F : (b < 0 ? -a : a);
    case MapOp::ReluGrad:       return b <= 0 ? 0.0F : a;
    case MapOp::GeluGrad:       return a * (normal_cdf(math, b) +
                                            b * 0.39894228F * exp_or_zero(math, -0.5F * b * b));
    case MapOp::GeluTanhGrad:   return a * gated_slope(b, gelu_gate(math, b),
                                                       kGeluLinear + 3 * kGeluCubic * b * b);
    case MapOp::SiluGrad:       return a * gated_slope(b, logistic(math, b), 1);
    case MapOp::ErfGrad:        return a * 1.1283792F * exp_or_zero(math, -b * b);
    case MapOp::TanhGrad:       return a * (1 - b * b);
    case MapOp::SigmoidGrad:    return a * (1 - b) * b;
    case MapOp::ClipFactor:     return a + 1e-6F < scalar ? 1.0F : scalar / (a + 1e-6F);
  }
  // clang-format on
  return NAN;
}

}  // namespace tutti::nn::detail
