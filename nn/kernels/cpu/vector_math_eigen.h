// The body of a `VectorMath`, which one file compiles for each instruction set.
#pragma once

#include <cstring>
#include <unsupported/Eigen/SpecialFunctions>

#include <Eigen/Core>

#include "nn/kernels/cpu/vector_math.h"

namespace tutti::nn::detail {

/// `Set` is a type of the including file's own, so that the linker merges no two builds.
template <class Set>
class EigenMath {
 public:
  static constexpr VectorMath table() { return {exp, tanh, erf, pow}; }

 private:
  static constexpr int kBlock = 16;
  using Block = Eigen::Map<Eigen::Array<float, kBlock, 1>>;

  /// Eigen would compute a tail with other, scalar code, so the last block is padded.
  template <class Function>
  [[gnu::flatten]] static void in_blocks(float* values, std::int64_t count, Function function) {
    const std::int64_t whole = count / kBlock * kBlock;
    for (std::int64_t at = 0; at < whole; at += kBlock) function(Block(values + at));
    if (whole == count) return;
    float tail[kBlock] = {};
    std::memcpy(tail, values + whole, (count - whole) * sizeof(float));
    function(Block(tail));
    std::memcpy(values + whole, tail, (count - whole) * sizeof(float));
  }

  static void exp(float* values, std::int64_t count) {
    in_blocks(values, count, [](Block x) { x = x.exp(); });
  }
  static void tanh(float* values, std::int64_t count) {
    in_blocks(values, count, [](Block x) { x = x.tanh(); });
  }
  static void erf(float* values, std::int64_t count) {
    in_blocks(values, count, [](Block x) { x = x.erf(); });
  }
  static void pow(float* values, std::int64_t count, float exponent) {
    // In double this rounds well enough, and is faster than Eigen's own `pow`.
    in_blocks(values, count, [exponent](Block x) {
      Eigen::Array<double, kBlock, 1> wide = x.cast<double>();
      wide = (wide.log() * double{exponent}).exp();
      x = wide.cast<float>();
    });
  }
};

}  // namespace tutti::nn::detail
