#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include <tutti/nn/tensor.h>

namespace tutti::nn::detail {

/// PyTorch's initial weights and biases of a layer whose outputs each sum `fan_in` inputs.
inline Tensor initial_values(Shape shape, std::int64_t fan_in) {
  const auto bound = static_cast<float>(fan_in > 0 ? 1 / std::sqrt(fan_in) : 0);
  return uniform(std::move(shape), -bound, bound);
}

}  // namespace tutti::nn::detail
