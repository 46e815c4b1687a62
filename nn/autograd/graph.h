// Recording operations for the backward pass.
#pragma once

#include <cstdint>
#include <vector>

#include "nn/tensor/state.h"

namespace tutti::nn::detail {

/// Notes how the new tensor `result` came about, if an input requires a gradient. `backward` must
/// not hold `result` itself, but may hold `result.detach()`.
Tensor record(Tensor result, std::vector<Tensor> inputs, Backward backward);
/// The same, whatever the inputs require.
Node& attach_node(const Tensor& result, std::vector<Tensor> inputs, Backward backward);

/// A number below the `sequence` of all later nodes, and above that of all earlier ones.
std::uint64_t next_sequence();

/// For a node's backward: memory for the gradient of `input`. Where possible it is the very place
/// in which that gradient is kept, which saves a copy.
Tensor gradient_destination(const Tensor& input);

}  // namespace tutti::nn::detail
