// Operations that take indices, and the losses.
#include <tutti/nn/ops.h>

#include "nn/autograd/graph.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

/// `indices` as contiguous int64. Where that needs no waiting, checks that they are below `limit`.
Tensor checked_indices(const Tensor& indices, std::int64_t limit, const char* what) {
  if (is_float(indices.dtype())) {
    refuse("each {} must be an integer, but they are {}", what, to_string(indices));
  }
  Tensor wide = dense(indices, DType::Int64, indices.device());
  if (!wide.device().is_cpu()) return wide;
  for (const std::int64_t index : memory_of(wide).as<std::int64_t>()) {
    if (index < 0 || index >= limit) refuse("{} {} is not from 0 to {}", what, index, limit - 1);
  }
  return wide;
}

Tensor reduced(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::None) return losses;
  return reduction == Reduction::Sum ? sum(losses) : mean(losses);
}

}  // namespace

Tensor embedding(const Tensor& indices, const Tensor& table) {
  check_floats(table);
  check_same_device(indices, table);
  if (table.dim() != 2) refuse("an embedding table is a matrix, not {}", to_string(table));
  const std::int64_t rows = table.size(0);
  const std::int64_t width = table.size(1);
  const Tensor positions = checked_indices(indices, rows, "index");
  const Tensor source = dense(table);
  Shape shape = indices.shape();
  shape.push_back(width);
  const Tensor out = empty(shape, DType::Float32, table.device());
  kernels(out.device())
      .run(GatherRows{out.numel(), data_of(out), data_of(source), data_of<std::int64_t>(positions),
                      rows, width});

  const auto backward = [=](const Tensor& gradient) {
    const Tensor in = dense(gradient);
    const Tensor sums = gradient_destination(table);
    fill_into(sums, 0);
    kernels(sums.device())
        .run(ScatterRows{width, data_of(sums), data_of(in), data_of<std::int64_t>(positions),
                         positions.numel(), rows});
    return std::vector{sums, Tensor()};
  };
  return record(out, {table, positions}, backward, {positions});
}

Tensor cross_entropy(const Tensor& logits, const Tensor& targets, Reduction reduction) {
  check_floats(logits);
  check_same_device(logits, targets);
  Shape expected = targets.shape();
  expected.push_back(logits.dim() > 0 ? logits.size(-1) : 0);
  if (logits.shape() != expected || expected.back() == 0) {
    refuse("cross_entropy takes logits [..., classes] and targets [...], not {} and {}",
           shape_text(logits.shape()), shape_text(targets.shape()));
  }
  const Tensor classes = checked_indices(targets, logits.size(-1), "target class");
  const Tensor in = dense(logits);
  const bool needs_slopes = logits.requires_grad() && is_grad_enabled();
  const Tensor slopes = needs_slopes ? empty(expected, DType::Float32, in.device()) : Tensor();
  const Tensor losses = empty(targets.shape(), DType::Float32, in.device());
  kernels(in.device())
      .run(CrossEntropy{losses.numel(), data_of(losses), needs_slopes ? data_of(slopes) : nullptr,
                        data_of(in), data_of<std::int64_t>(classes), logits.size(-1)});

  const Tensor recorded = record(losses, {logits}, [slopes](const Tensor& gradient) {
    const Tensor column = gradient.detach();
    state_of(column).shape.push_back(1);
    state_of(column).strides.push_back(0);
    return std::vector{map(MapOp::Multiply, slopes, column)};
  });
  return reduced(recorded, reduction);
}

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  if (input.shape() != target.shape()) {
    refuse("mse_loss takes equal shapes, not {} and {}", shape_text(input.shape()),
           shape_text(target.shape()));
  }
  const Tensor error = input - target;
  return reduced(error * error, reduction);
}

}  // namespace tutti::nn
