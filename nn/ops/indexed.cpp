// Rows by index.
#include "nn/ops/indexed.h"

#include <tutti/nn/ops.h>

#include "nn/autograd/graph.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

Tensor detail::checked_indices(const Tensor& indices, std::int64_t limit, const char* what,
                               std::optional<std::int64_t> ignored) {
  if (is_float(indices.dtype())) {
    refuse("each {} must be an integer, but they are {}", what, to_string(indices));
  }
  Tensor wide = dense(indices, DType::Int64, indices.device());
  if (!wide.device().is_cpu()) return wide;
  for (const std::int64_t index : memory_of(wide).as<std::int64_t>()) {
    if ((index < 0 || index >= limit) && index != ignored)
      refuse("{} {} is not from 0 to {}", what, index, limit - 1);
  }
  return wide;
}

Tensor embedding(const Tensor& indices, const Tensor& table) {
  check_floats(table);
  check_same_device(indices, table);
  if (table.dim() != 2) refuse("an embedding table is a matrix, not {}", to_string(table));
  const std::int64_t rows = table.size(0);
  const std::int64_t width = table.size(1);
  const Tensor positions = checked_indices(indices, rows, "index");
  const Tensor source = table.contiguous();
  Shape shape = indices.shape();
  shape.push_back(width);
  const Tensor out = empty(shape, DType::Float32, table.device());
  kernels(out.device())
      .run(GatherRows{out.numel(), data_of(out), data_of(source), data_of<std::int64_t>(positions),
                      rows, width});

  const auto backward = [=, to_table = Edge(source)](const Tensor& gradient) {
    if (!to_table) return std::vector<Tensor>(2);
    const Tensor in = dense(gradient);
    const Tensor sums = gradient_accumulator(source);
    kernels(sums.device())
        .run(ScatterRows{width, data_of(sums), data_of(in), data_of<std::int64_t>(positions),
                         positions.numel(), rows});
    return std::vector<Tensor>(2);
  };
  return record(out, {source, positions}, backward, {positions});
}

}  // namespace tutti::nn
