// Matrix products.
#include "nn/ops/products.h"

#include <tutti/nn/ops.h>

#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

/// A factor is read only for the gradient of the other.
Tensor factor_for(const Tensor& other, const Tensor& factor) {
  return other.requires_grad() ? factor : Tensor();
}

/// Of two matrices, or two batches of them.
Tensor multiply(const Tensor& a, const Tensor& b) {
  const auto backward = [=, to_a = Edge(a), to_b = Edge(b)](const Tensor& gradient) {
    return std::vector{gradient_product(to_a, gradient, flipped(b)),
                       gradient_product(to_b, flipped(a), gradient)};
  };
  return record(product(a, b), {a, b}, backward, {factor_for(b, a), factor_for(a, b)});
}

Shape without_last(const Shape& shape, int dims) { return {shape.begin(), shape.end() - dims}; }

Shape with_last(Shape shape, std::initializer_list<std::int64_t> sizes) {
  shape.insert(shape.end(), sizes);
  return shape;
}

/// [..., m, n] as [count, m, n], after broadcasting its leading dimensions to `batch`.
Tensor as_batch(const Tensor& x, const Shape& batch) {
  Tensor repeated = x.expand(with_last(batch, {x.size(-2), x.size(-1)}));
  if (batch.size() == 1) return repeated;
  return repeated.reshape({count_elements(batch), x.size(-2), x.size(-1)});
}

}  // namespace

Tensor detail::flipped(const Tensor& x) { return x.detach().transpose(-2, -1); }

Tensor detail::gradient_product(const Edge& edge, const Tensor& a, const Tensor& b) {
  if (!edge) return {};
  if (const Tensor source = transposed_source(edge.input()); source.defined()) {
    const Tensor gradient = gradient_destination(source);
    product_into(gradient, flipped(b), flipped(a));
    return flipped(gradient);
  }
  Tensor gradient = gradient_destination(edge.input());
  product_into(gradient, a, b);
  return gradient;
}

Tensor detail::gradient_sum(const Edge& edge, const Tensor& rows) {
  if (!edge) return {};
  if (rows.size(0) == 1) return sum_to(rows, edge.input().shape());
  return reduce(ReduceOp::Sum, rows, 0, gradient_destination(edge.input()));
}

Tensor detail::as_rows(const Tensor& x) {
  return x.reshape({count_elements(without_last(x.shape(), 1)), x.size(-1)});
}

void detail::check_linear(const Tensor& x, const Tensor& weight) {
  if (x.dim() == 0 || weight.dim() != 2 || x.size(-1) != weight.size(1)) {
    refuse("a linear layer with weights {} cannot take {}: their last lengths must be equal",
           shape_text(weight.shape()), to_string(x));
  }
}

void detail::check_bias(const Tensor& bias, const Tensor& weight) {
  if (!bias.defined()) return;
  if (bias.dim() != 1 || bias.size(0) != weight.size(0)) {
    refuse("a bias {} does not fit weights {}", shape_text(bias.shape()),
           shape_text(weight.shape()));
  }
  check_floats(weight, bias);
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (a.dim() == 0 || b.dim() == 0 || a.size(-1) != b.size(b.dim() == 1 ? 0 : -2)) {
    refuse("cannot multiply {} by {}: the inner lengths must be equal", to_string(a), to_string(b));
  }
  if (b.dim() == 1) return matmul(a, b.reshape({b.numel(), 1})).select(-1, 0);
  if (a.dim() == 1) return matmul(a.reshape({1, a.numel()}), b).select(-2, 0);
  if (a.dim() == 2 && b.dim() == 2) return multiply(a, b);
  if (b.dim() == 2) {
    return multiply(as_rows(a), b).reshape(with_last(without_last(a.shape(), 1), {b.size(1)}));
  }
  const Shape batch = broadcast_shapes(without_last(a.shape(), 2), without_last(b.shape(), 2));
  return multiply(as_batch(a, batch), as_batch(b, batch))
      .reshape(with_last(batch, {a.size(-2), b.size(-1)}));
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  check_linear(x, weight);
  check_bias(bias, weight);
  if (x.dim() != 2) {
    return linear(as_rows(x), weight, bias)
        .reshape(with_last(without_last(x.shape(), 1), {weight.size(0)}));
  }
  const auto backward = [=, to_x = Edge(x), to_weight = Edge(weight),
                         to_bias = Edge(bias)](const Tensor& gradient) {
    return std::vector{gradient_product(to_x, gradient, weight),
                       gradient_product(to_weight, flipped(gradient), x),
                       gradient_sum(to_bias, gradient)};
  };
  return record(product(x, flipped(weight), bias), {x, weight, bias}, backward,
                {factor_for(weight, x), factor_for(x, weight)});
}

}  // namespace tutti::nn
