// For operations that contain a matrix product.
#pragma once

#include "nn/autograd/graph.h"

namespace tutti::nn::detail {

/// With the last two dimensions swapped, outside autograd.
Tensor flipped(const Tensor& x);
/// [..., n] as one matrix of n columns.
Tensor as_rows(const Tensor& x);
/// Refuses what `linear` cannot multiply.
void check_linear(const Tensor& x, const Tensor& weight);
/// Refuses a `bias` that has not one float for each of the outputs of `weight` [outputs, ...].
void check_bias(const Tensor& bias, const Tensor& weight);
/// The gradient that goes along `edge`, which is `a` times `b`.
Tensor gradient_product(const Edge& edge, const Tensor& a, const Tensor& b);
/// The gradient that goes along `edge`, which is the sum of the rows of the matrix `rows`.
Tensor gradient_sum(const Edge& edge, const Tensor& rows);

}  // namespace tutti::nn::detail
