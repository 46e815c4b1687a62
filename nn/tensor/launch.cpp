#include "nn/tensor/launch.h"

#include <algorithm>
#include <numeric>

#include "core/base/arithmetic.h"
#include "core/base/hash.h"
#include "core/device/device.h"

namespace tutti::nn::detail {
namespace {

/// The stride of `state` along the dimension `from_end` places before the last, when broadcast.
std::int64_t stride_from_end(const TensorState& state, std::size_t from_end) {
  if (from_end >= state.shape.size()) return 0;
  const std::size_t dim = state.shape.size() - 1 - from_end;
  return state.shape[dim] == 1 ? 0 : state.strides[dim];
}

void check_broadcasts(const Tensor& tensor, const Shape& shape) {
  if (!broadcasts_to(tensor.shape(), shape)) {
    refuse("cannot broadcast {} to {}", shape_text(tensor.shape()), shape_text(shape));
  }
}

/// A walk over `out` and the inputs broadcast to it, with dimensions merged where all allow it.
Walk walk_over(const Tensor& out, const Tensor& a, const Tensor& b) {
  const Shape& shape = out.shape();
  check_broadcasts(a, shape);
  check_broadcasts(b, shape);
  Walk walk;
  int dims = 0;
  for (std::size_t from_end = 0; from_end < shape.size(); ++from_end) {
    const std::int64_t size = shape[shape.size() - 1 - from_end];
    if (size == 1) continue;
    const Offsets step{stride_from_end(state_of(out), from_end),
                       stride_from_end(state_of(a), from_end),
                       stride_from_end(state_of(b), from_end)};
    if (dims > 0) {
      const Offsets inner = walk.strides[dims - 1];
      std::int64_t& span = walk.sizes[dims - 1];
      if (step.out == inner.out * span && step.a == inner.a * span && step.b == inner.b * span) {
        span *= size;
        continue;
      }
    }
    walk.sizes[dims] = size;
    walk.strides[dims++] = step;
  }
  walk.dims = std::max(dims, 1);
  return walk;
}

/// Describes `x` as it lies, or else replaces it by a contiguous copy.
Matrices as_matrices(Tensor& x) {
  const Shape& strides = state_of(x).strides;
  const std::int64_t rows = x.size(-2);
  const std::int64_t columns = x.size(-1);
  const std::int64_t down = rows == 1 ? columns : strides[strides.size() - 2];
  const std::int64_t across = columns == 1 ? 1 : strides.back();
  const std::int64_t batch_stride = x.dim() == 3 ? strides[0] : 0;
  if (across == 1 && down >= columns) return {data_of(x), down, false, batch_stride};
  if (down == 1 && across >= rows) return {data_of(x), across, true, batch_stride};
  x = dense(x);
  return {data_of(x), columns, false, rows * columns};
}

}  // namespace

void check_floats(const Tensor& a) {
  if (a.dtype() != DType::Float32) {
    refuse("cannot compute with {}: convert it with to(DType::Float32)", to_string(a));
  }
}

void check_floats(const Tensor& a, const Tensor& b) {
  check_floats(a);
  check_floats(b);
  check_same_device(a, b);
}

void check_same_device(const Tensor& a, const Tensor& b) {
  if (a.device() != b.device()) {
    refuse("cannot combine {} with {}: move one with to(device)", to_string(a), to_string(b));
  }
}

void check_probability(const char* user, float probability) {
  if (!(probability >= 0 && probability <= 1)) {
    refuse("{} takes a probability from 0 to 1, not {}", user, probability);
  }
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  const auto fits = [](std::int64_t own, std::int64_t wanted) { return own == wanted || own == 1; };
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), fits);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = result.rbegin();
  for (auto other = shorter.rbegin(); other != shorter.rend(); ++other, ++size) {
    if (*size == 1) *size = *other;
    if (*other != 1 && *other != *size) {
      refuse("cannot broadcast {} and {} to one shape", shape_text(a), shape_text(b));
    }
  }
  return result;
}

Shape broadcast_strides(const Tensor& tensor, const Shape& shape) {
  check_broadcasts(tensor, shape);
  Shape strides(shape.size());
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    strides[dim] = stride_from_end(state_of(tensor), shape.size() - 1 - dim);
  }
  return strides;
}

Tensor map(MapOp op, const Tensor& a, const Tensor& b, float scalar) {
  Tensor out = empty(broadcast_shapes(a.shape(), b.shape()), DType::Float32, a.device());
  map_into(out, op, a, b, scalar);
  return out;
}

void map_into(const Tensor& out, MapOp op, const Tensor& a, const Tensor& b, float scalar) {
  check_floats(a, b);
  kernels(out.device())
      .run(
          Map{out.numel(), walk_over(out, a, b), op, data_of(out), data_of(a), data_of(b), scalar});
}

void copy_into(const Tensor& out, const Tensor& source) {
  if (out.device() == source.device()) {
    kernels(out.device())
        .run(Copy{out.numel(), walk_over(out, source, source), out.dtype(), data_of<void>(out),
                  source.dtype(), data_of<void>(source)});
  } else if (out.is_contiguous() && out.dtype() == source.dtype() &&
             out.shape() == source.shape()) {
    tutti::detail::copy(memory_of(dense(source)), memory_of(out));
  } else {
    copy_into(out, dense(source, source.dtype(), out.device()));
  }
}

void fill_into(const Tensor& out, double value) {
  kernels(out.device())
      .run(Copy{.count = out.numel(),
                .walk = walk_over(out, out, out),
                .out_type = out.dtype(),
                .out = data_of<void>(out),
                .fill = value});
}

Tensor dense(const Tensor& source) { return dense(source, source.dtype(), source.device()); }

Tensor dense(const Tensor& source, DType dtype, Device device) {
  if (source.dtype() == dtype && source.device() == device && source.is_contiguous()) return source;
  Tensor out = empty(source.shape(), dtype, device);
  copy_into(out, source);
  return out;
}

std::uint64_t hash_elements(const Tensor& tensor) {
  const Tensor local = dense(tensor, tensor.dtype(), Device::cpu());
  return tutti::detail::hash_of({data_of<char>(local), memory_of(local).size_bytes()});
}

Tensor reduce(ReduceOp op, const Tensor& x, int dim, const Tensor& out) {
  check_floats(x);
  const Tensor in = dense(x);
  Shape shape = x.shape();
  const std::int64_t length = shape[dim];
  const std::int64_t block = sum_block(x.device());
  const std::int64_t blocks = std::max<std::int64_t>(1, tutti::detail::divide_up(length, block));
  const std::int64_t inner =
      std::accumulate(shape.begin() + dim + 1, shape.end(), std::int64_t{1}, std::multiplies());
  shape[dim] = blocks;
  Tensor sums =
      blocks == 1 && out.defined() ? out : empty(std::move(shape), DType::Float32, x.device());
  kernels(x.device())
      .run(Reduce{sums.numel(), op, data_of(sums), data_of(in), length, inner, block, blocks});
  if (blocks == 1) return sums;
  return reduce(op == ReduceOp::SumOfSquares ? ReduceOp::Sum : op, sums, dim, out);
}

Tensor sum_to(Tensor x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int added = x.dim() - static_cast<int>(shape.size());
  for (int dim = 0; dim < x.dim(); ++dim) {
    const std::int64_t wanted = dim < added ? 1 : shape[dim - added];
    if (x.size(dim) != wanted) x = reduce(ReduceOp::Sum, x, dim);
  }
  x = dense(x);
  return view_of(x, shape, row_major_strides(shape), state_of(x).offset);
}

void product_into(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias) {
  check_floats(a, b);
  if (out.numel() == 0) return;
  if (a.size(-1) == 0) return bias.defined() ? copy_into(out, bias) : fill_into(out, 0);
  Tensor left = a;
  Tensor right = b;
  const Tensor offsets = bias.defined() ? dense(bias) : bias;
  kernels(out.device())
      .run(Gemm{data_of(out), as_matrices(left), as_matrices(right), data_or_null(offsets),
                a.size(-2), b.size(-1), a.size(-1), a.dim() == 3 ? a.size(0) : 1});
}

Tensor product(const Tensor& a, const Tensor& b, const Tensor& bias) {
  Shape shape = a.shape();
  shape.back() = b.size(-1);
  Tensor out = empty(std::move(shape), DType::Float32, a.device());
  product_into(out, a, b, bias);
  return out;
}

}  // namespace tutti::nn::detail
