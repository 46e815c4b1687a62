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

/// Whether the elements along `dim` are rows that a row kernel can take.
bool has_rows(const Tensor& x, int dim) { return dim + 1 == x.dim() && x.numel() > 0; }

Tensor softmax_of_rows(const Tensor& x, bool is_log) {
  check_floats(x);
  const Tensor in = dense(x);
  Tensor out = empty(x.shape(), DType::Float32, x.device());
  kernels(x.device())
      .run(SoftmaxRows{x.numel() / x.size(-1), data_of(out), data_of(in), x.size(-1), is_log});
  return out;
}

Tensor softmax_values(const Tensor& x, int dim) {
  if (has_rows(x, dim)) return softmax_of_rows(x, false);
  Tensor y = exp(shifted(x, dim));
  map_into(y, MapOp::Divide, y, reduce(ReduceOp::Sum, y, dim));
  return y;
}

Tensor softmax_gradient(const Tensor& gradient, const Tensor& y, int dim) {
  if (!has_rows(y, dim)) return y * (gradient - sum(gradient * y, dim, true));
  const Tensor in = dense(gradient);
  Tensor out = empty(y.shape(), DType::Float32, y.device());
  kernels(y.device())
      .run(SoftmaxGrad{y.numel() / y.size(-1), data_of(out), data_of(in), data_of(y), y.size(-1)});
  return out;
}

Tensor log_softmax_values(const Tensor& x, int dim) {
  if (has_rows(x, dim)) return softmax_of_rows(x, true);
  Tensor y = shifted(x, dim);
  map_into(y, MapOp::Subtract, y, log(sum(exp(y), dim, true)));
  return y;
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
  const Tensor y = softmax_values(x, dim);
  const auto backward = [=](const Tensor& gradient) {
    return std::vector{softmax_gradient(gradient, y, dim)};
  };
  return record(y.detach(), {x}, backward, {y});
}

Tensor log_softmax(const Tensor& x, int dim) {
  dim = resolve_dim(x, dim);
  const Tensor y = log_softmax_values(x, dim);
  const auto backward = [=](const Tensor& gradient) {
    return std::vector{gradient - exp(y) * sum(gradient, dim, true)};
  };
  return record(y.detach(), {x}, backward, {y});
}

}  // namespace tutti::nn
