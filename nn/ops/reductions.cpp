// Operations along a dimension.
#include <tutti/nn/ops.h>

#include "nn/autograd/graph.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

/// `kept` has length 1 along `dim`.
Tensor drop_unless(bool keep_dim, const Tensor& kept, int dim) {
  if (keep_dim) return kept;
  Shape shape = kept.shape();
  shape.erase(shape.begin() + dim);
  return kept.reshape(shape);
}

void check_has_largest(const Tensor& x, int dim) {
  if (x.size(dim) == 0) refuse("dimension {} of {} is empty: it has no extreme", dim, to_string(x));
}

/// `x` less its largest value along `dim`, so that `exp` cannot overflow.
Tensor shifted(const Tensor& x, int dim) {
  return map(MapOp::Subtract, x, reduce(ReduceOp::Max, x, dim));
}

}  // namespace

Tensor sum(const Tensor& x, int dim, bool keep_dim) {
  dim = resolve_dim(x, dim);
  const Tensor kept = record(
      reduce(ReduceOp::Sum, x, dim), {x},
      [shape = x.shape()](const Tensor& gradient) { return std::vector{gradient.expand(shape)}; });
  return drop_unless(keep_dim, kept, dim);
}

Tensor max(const Tensor& x, int dim, bool keep_dim) {
  dim = resolve_dim(x, dim);
  check_has_largest(x, dim);
  const Tensor largest = reduce(ReduceOp::Max, x, dim);
  const auto backward = [=](const Tensor& gradient) {
    const Tensor winners = map(MapOp::Equal, x, largest);
    return std::vector{winners * (gradient / sum(winners, dim, true))};
  };
  return drop_unless(keep_dim, record(largest.detach(), {x}, backward, {x, largest}), dim);
}

Tensor mean(const Tensor& x, int dim, bool keep_dim) {
  return sum(x, dim, keep_dim) / static_cast<float>(x.size(dim));
}

Tensor min(const Tensor& x, int dim, bool keep_dim) { return -max(-x, dim, keep_dim); }

Tensor sum(const Tensor& x) { return sum(x.dim() == 1 ? x : x.reshape({x.numel()}), 0); }
Tensor mean(const Tensor& x) { return sum(x) / static_cast<float>(x.numel()); }
Tensor max(const Tensor& x) { return max(x.reshape({x.numel()}), 0); }
Tensor min(const Tensor& x) { return -max(-x); }

Tensor argmax(const Tensor& x, int dim) {
  dim = resolve_dim(x, dim);
  check_floats(x);
  check_has_largest(x, dim);
  const Tensor in = dense(x);
  Shape shape = x.shape();
  shape.erase(shape.begin() + dim);
  Tensor out = empty(shape, DType::Int64, x.device());
  kernels(x.device())
      .run(ArgMax{out.numel(), data_of<std::int64_t>(out), data_of(in), x.size(dim),
                  row_major_strides(x.shape())[dim]});
  return out;
}

Tensor softmax(const Tensor& x, int dim) {
  dim = resolve_dim(x, dim);
  const Tensor y = exp(shifted(x, dim));
  map_into(y, MapOp::Divide, y, reduce(ReduceOp::Sum, y, dim));
  const auto backward = [=](const Tensor& gradient) {
    return std::vector{y * (gradient - sum(gradient * y, dim, true))};
  };
  return record(y.detach(), {x}, backward, {y});
}

Tensor log_softmax(const Tensor& x, int dim) {
  dim = resolve_dim(x, dim);
  const Tensor y = shifted(x, dim);
  map_into(y, MapOp::Subtract, y, log(sum(exp(y), dim, true)));
  const auto backward = [=](const Tensor& gradient) {
    return std::vector{gradient - exp(y) * sum(gradient, dim, true)};
  };
  return record(y.detach(), {x}, backward, {y});
}

}  // namespace tutti::nn
