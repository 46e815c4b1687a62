// Operations that compare elements of any type, or choose among them.
#include <tutti/nn/ops.h>

#include "nn/autograd/graph.h"
#include "nn/ops/indexed.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

constexpr Relation kIsEqual{.equal = true};
constexpr Relation kIsUnequal{.less = true, .greater = true, .unordered = true};
constexpr Relation kIsLess{.less = true};
constexpr Relation kIsAtMost{.less = true, .equal = true};
constexpr Relation kIsGreater{.greater = true};
constexpr Relation kIsAtLeast{.equal = true, .greater = true};

Tensor dense_in_shape(const Tensor& x, const Shape& shape) {
  return dense(x.detach().expand(shape));
}

/// A tensor broadcast to a shape, as the kernels take it.
class BroadcastOperand {
 public:
  BroadcastOperand(const Tensor& x, const Shape& shape)
      : values_(x.numel() == 1 ? x : dense_in_shape(x, shape)) {}

  Elements elements() const { return {data_of<void>(values_), values_.numel() == 1 ? 0 : 1}; }

 private:
  Tensor values_;
};

Tensor compare_elements(Relation relation, const Tensor& a, const Tensor& b) {
  check_same_device(a, b);
  const Shape shape = broadcast_shapes(a.shape(), b.shape());
  const BroadcastOperand left(a, shape);
  const BroadcastOperand right(b, shape);
  Tensor out = empty(shape, DType::Bool, a.device());
  kernels(out.device())
      .run(Compare{out.numel(), relation, data_of<bool>(out), a.dtype(), left.elements(), b.dtype(),
                   right.elements()});
  return out;
}

/// As in PyTorch, `b` is rounded to a float tensor's type, so that 0.1F equals 0.1.
Tensor compare_elements(Relation relation, const Tensor& a, double b) {
  const DType dtype = is_float(a.dtype()) ? a.dtype() : DType::Float64;
  return compare_elements(relation, a, full({}, b, dtype, a.device()));
}

/// A float type may round `value`; another type must keep it as it is.
bool type_holds(DType dtype, double value) {
  return is_float(dtype) || full({}, value, dtype).item<double>() == value;
}

Tensor alternative_to(const Tensor& other, double value) {
  if (!type_holds(other.dtype(), value)) {
    refuse("where cannot put {} into {}: convert the tensor with to(DType::Float32)", value,
           to_string(other));
  }
  return full({}, value, other.dtype(), other.device());
}

Tensor choose_elements(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const Shape shape = broadcast_shapes(condition.shape(), broadcast_shapes(a.shape(), b.shape()));
  const Tensor mask = dense_in_shape(condition, shape);
  const BroadcastOperand chosen(a, shape);
  const BroadcastOperand other(b, shape);
  Tensor out = empty(shape, a.dtype(), a.device());
  kernels(out.device())
      .run(Where{out.numel(), out.dtype(), data_of<void>(out), data_of<std::uint8_t>(mask),
                 chosen.elements(), other.elements()});
  return out;
}

void check_gather(const Tensor& x, int dim, const Tensor& indices) {
  check_same_device(x, indices);
  bool fits = indices.dim() == x.dim();
  for (int d = 0; fits && d < x.dim(); ++d) fits = d == dim || indices.size(d) <= x.size(d);
  if (!fits) {
    refuse(
        "cannot gather from {} at {}: the indices must have as many dimensions, none "
        "longer than the tensor's except dimension {}",
        to_string(x), to_string(indices), dim);
  }
}

Picks picks_along(int dim, std::int64_t length, const Tensor& positions) {
  const Shape& shape = positions.shape();
  return {data_of<std::int64_t>(positions), shape[dim], length,
          count_elements({shape.begin() + dim + 1, shape.end()})};
}

}  // namespace

Tensor arange(std::int64_t count, DType dtype, Device device) {
  if (count < 0) refuse("arange takes a count of 0 or more, not {}", count);
  if (count > 0 && !type_holds(dtype, static_cast<double>(count - 1))) {
    refuse("{} cannot count up to {}", to_string(dtype), count - 1);
  }
  Tensor out = empty({count}, dtype, device);
  kernels(device).run(Iota{count, dtype, data_of<void>(out)});
  return out;
}

Tensor eq(const Tensor& a, const Tensor& b) { return compare_elements(kIsEqual, a, b); }
Tensor ne(const Tensor& a, const Tensor& b) { return compare_elements(kIsUnequal, a, b); }
Tensor lt(const Tensor& a, const Tensor& b) { return compare_elements(kIsLess, a, b); }
Tensor le(const Tensor& a, const Tensor& b) { return compare_elements(kIsAtMost, a, b); }
Tensor gt(const Tensor& a, const Tensor& b) { return compare_elements(kIsGreater, a, b); }
Tensor ge(const Tensor& a, const Tensor& b) { return compare_elements(kIsAtLeast, a, b); }
Tensor eq(const Tensor& a, double b) { return compare_elements(kIsEqual, a, b); }
Tensor ne(const Tensor& a, double b) { return compare_elements(kIsUnequal, a, b); }
Tensor lt(const Tensor& a, double b) { return compare_elements(kIsLess, a, b); }
Tensor le(const Tensor& a, double b) { return compare_elements(kIsAtMost, a, b); }
Tensor gt(const Tensor& a, double b) { return compare_elements(kIsGreater, a, b); }
Tensor ge(const Tensor& a, double b) { return compare_elements(kIsAtLeast, a, b); }

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  if (condition.dtype() != DType::Bool) {
    refuse("where takes a bool condition, such as gt(x, 0), not {}", to_string(condition));
  }
  if (a.dtype() != b.dtype()) {
    refuse("where cannot choose between {} and {}: convert one with to(dtype)", to_string(a),
           to_string(b));
  }
  check_same_device(condition, a);
  check_same_device(a, b);
  // It chooses again: multiplying by the condition would let a NaN or an infinity through.
  const auto backward = [condition, to_a = Edge(a), to_b = Edge(b)](const Tensor& gradient) {
    const Tensor zero = zeros({}, DType::Float32, gradient.device());
    const auto share = [&](const Edge& edge, const Tensor& chosen, const Tensor& other) {
      if (!edge) return Tensor();
      return sum_to(choose_elements(condition, chosen, other), edge.input().shape());
    };
    return std::vector{share(to_a, gradient, zero), share(to_b, zero, gradient), Tensor()};
  };
  return record(choose_elements(condition, a, b), {a, b, condition}, backward, {condition});
}

Tensor where(const Tensor& condition, const Tensor& a, double b) {
  return where(condition, a, alternative_to(a, b));
}

Tensor where(const Tensor& condition, double a, const Tensor& b) {
  return where(condition, alternative_to(b, a), b);
}

Tensor gather(const Tensor& x, int dim, const Tensor& indices) {
  dim = resolve_dim(x, dim);
  check_gather(x, dim, indices);
  const Tensor positions = checked_indices(indices, x.size(dim), "index");
  Tensor reached = x;
  for (int d = 0; d < x.dim(); ++d) {
    if (d != dim && indices.size(d) < x.size(d)) reached = reached.slice(d, 0, indices.size(d));
  }
  const Tensor source = dense(reached);
  const Tensor out = empty(indices.shape(), x.dtype(), x.device());
  kernels(out.device())
      .run(GatherElements{out.numel(), out.dtype(), data_of<void>(out), data_of<void>(source),
                          picks_along(dim, x.size(dim), positions)});

  const auto backward = [dim, positions, shape = reached.shape()](const Tensor& gradient) {
    const Tensor in = dense(gradient);
    const Tensor sums = zeros(shape, DType::Float32, in.device());
    const std::int64_t lines = in.numel() == 0 ? 0 : in.numel() / in.size(dim);
    kernels(in.device())
        .run(ScatterElements{lines, data_of(sums), data_of(in),
                             picks_along(dim, shape[dim], positions)});
    return std::vector{sums, Tensor()};
  };
  return record(out, {reached, positions}, backward, {positions});
}

}  // namespace tutti::nn
