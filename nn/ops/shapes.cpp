// Operations that move elements about, or only view them differently.
#include <algorithm>
#include <utility>

#include <tutti/nn/ops.h>

#include "nn/autograd/graph.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

/// Gradients are kept in float32, but have only the precision of their tensor, as in PyTorch.
Tensor rounded(const Tensor& gradient, DType dtype) {
  return size_of(dtype) < sizeof(float) ? gradient.to(dtype).to(DType::Float32) : gradient;
}

Tensor copy_of(const Tensor& source, DType dtype, Device device) {
  const bool uploads = source.device().is_cpu() && !device.is_cpu();
  Tensor copy =
      uploads ? tensor(memory_of(dense(source, dtype, source.device())), source.shape(), device)
              : empty(source.shape(), dtype, device);
  if (!uploads) copy_into(copy, source);
  return record(copy, {source},
                [dtype, from = source.dtype(), origin = source.device()](const Tensor& gradient) {
                  return std::vector{rounded(rounded(gradient, dtype), from).to(origin)};
                });
}

}  // namespace

Tensor Tensor::clone() const { return copy_of(*this, dtype(), device()); }
Tensor Tensor::contiguous() const { return is_contiguous() ? *this : clone(); }

Tensor Tensor::to(Device device) const {
  return device == this->device() ? *this : copy_of(*this, dtype(), device);
}

Tensor Tensor::to(DType dtype) const {
  return dtype == this->dtype() ? *this : copy_of(*this, dtype, device());
}

Tensor Tensor::detach() const {
  const TensorState& state = state_of(*this);
  return view_of(*this, state.shape, state.strides, state.offset);
}

Tensor Tensor::reshape(Shape shape) const {
  const Shape asked = shape;
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    // Beside a length of 0 any would do. A batch of no rows is the case to serve.
    const std::int64_t known = count_elements(shape);
    *open = known == 0 ? 0 : numel() / known;
    if (known == 0 && dim() > 0 && size(0) == 0 && shape[0] == 0) {
      const std::int64_t others = count_elements(Shape(shape.begin() + 1, open)) *
                                  count_elements(Shape(open + 1, shape.end()));
      *open = count_elements(Shape(this->shape().begin() + 1, this->shape().end())) /
              std::max<std::int64_t>(others, 1);
    }
  }
  if (count_elements(shape) != numel()) {
    refuse("cannot reshape {} to {}", to_string(*this), shape_text(asked));
  }
  const Tensor base = dense(*this);
  return record(view_of(base, shape, row_major_strides(shape), state_of(base).offset), {*this},
                [original = this->shape()](const Tensor& gradient) {
                  return std::vector{gradient.reshape(original)};
                });
}

Tensor Tensor::transpose(int first, int second) const {
  first = resolve_dim(*this, first);
  second = resolve_dim(*this, second);
  const Tensor result = detach();
  TensorState& state = state_of(result);
  std::swap(state.shape[first], state.shape[second]);
  std::swap(state.strides[first], state.strides[second]);
  record(result, {*this},
         [=](const Tensor& gradient) { return std::vector{gradient.transpose(first, second)}; });
  if (state.node != nullptr)
    state.node->is_transpose = first != second && first + second == 2 * dim() - 3;
  return result;
}

Tensor Tensor::permute(const std::vector<int>& dims) const {
  const TensorState& state = state_of(*this);
  Shape shape;
  Shape strides;
  std::vector<int> back(dim(), -1);
  for (const int given : dims) {
    const int from = resolve_dim(*this, given);
    back[from] = static_cast<int>(shape.size());
    shape.push_back(state.shape[from]);
    strides.push_back(state.strides[from]);
  }
  if (dims.size() != back.size() || std::ranges::count(back, -1) > 0) {
    refuse("permute takes each dimension of {} once, not {}", to_string(*this),
           shape_text({dims.begin(), dims.end()}));
  }
  return record(view_of(*this, shape, strides, state.offset), {*this},
                [back](const Tensor& gradient) { return std::vector{gradient.permute(back)}; });
}

std::vector<Tensor> Tensor::split(std::int64_t size, int dim) const {
  if (size < 1) refuse("split takes a size of 1 or more, not {}", size);
  const std::int64_t length = this->size(dim);
  std::vector<Tensor> parts;
  for (std::int64_t begin = 0; begin < length || parts.empty(); begin += size) {
    parts.push_back(slice(dim, begin, begin + std::min(size, length - begin)));
  }
  return parts;
}

Tensor Tensor::slice(int dim, std::int64_t begin, std::int64_t end) const {
  dim = resolve_dim(*this, dim);
  const TensorState& state = state_of(*this);
  const std::int64_t length = state.shape[dim];
  const std::int64_t first = begin < 0 ? begin + length : begin;
  const std::int64_t last = end < 0 ? end + length : end;
  if (first < 0 || last < first || last > length) {
    refuse("[{}, {}) does not lie within dimension {} of {}", begin, end, dim, to_string(*this));
  }
  Shape shape = state.shape;
  shape[dim] = last - first;
  const auto take_part = [=](const Tensor& whole) { return whole.slice(dim, first, last); };
  Tensor result =
      record(view_of(*this, shape, state.strides, state.offset + first * state.strides[dim]),
             {*this}, [=, to_whole = Edge(*this)](const Tensor& gradient) {
               if (to_whole) {
                 const Tensor part = take_part(gradient_accumulator(to_whole.input()));
                 map_into(part, MapOp::Add, part, gradient);
               }
               return std::vector<Tensor>(1);
             });
  if (Node* const node = state_of(result).node.get()) node->take_part = take_part;
  return result;
}

Tensor Tensor::select(int dim, std::int64_t index) const {
  dim = resolve_dim(*this, dim);
  if (index < -size(dim) || index >= size(dim)) {
    refuse("dimension {} of {} has no position {}", dim, to_string(*this), index);
  }
  if (index < 0) index += size(dim);
  const Tensor kept = slice(dim, index, index + 1);
  Tensor result = kept.detach();
  TensorState& state = state_of(result);
  state.shape.erase(state.shape.begin() + dim);
  state.strides.erase(state.strides.begin() + dim);
  record(result, {kept}, [dim](const Tensor& gradient) {
    const Tensor restored = gradient.detach();
    TensorState& layout = state_of(restored);
    layout.shape.insert(layout.shape.begin() + dim, 1);
    layout.strides.insert(layout.strides.begin() + dim, 0);
    return std::vector{restored};
  });
  if (state.node != nullptr) {
    state.node->take_part = [dim](const Tensor& whole) { return whole.select(dim, 0); };
  }
  return result;
}

Tensor Tensor::expand(const Shape& shape) const {
  return record(view_of(*this, shape, broadcast_strides(*this, shape), state_of(*this).offset),
                {*this}, [original = this->shape()](const Tensor& gradient) {
                  return std::vector{sum_to(gradient, original)};
                });
}

Tensor cat(const std::vector<Tensor>& tensors, int dim) {
  if (tensors.empty()) refuse("cat needs at least one tensor");
  const Tensor& first = tensors.front();
  dim = resolve_dim(first, dim);
  Shape shape = first.shape();
  std::vector<std::int64_t> bounds = {0};
  for (const Tensor& tensor : tensors) {
    if (tensor.dim() == first.dim()) shape[dim] = tensor.size(dim);
    if (tensor.shape() != shape || tensor.dtype() != first.dtype() ||
        tensor.device() != first.device()) {
      refuse("cannot join {} and {} along dimension {}", to_string(first), to_string(tensor), dim);
    }
    bounds.push_back(bounds.back() + shape[dim]);
  }
  shape[dim] = bounds.back();

  const auto split = [=](const Tensor& whole) {
    std::vector<Tensor> parts;
    for (std::size_t i = 1; i < bounds.size(); ++i) {
      parts.push_back(whole.slice(dim, bounds[i - 1], bounds[i]));
    }
    return parts;
  };
  const Tensor result = empty(shape, first.dtype(), first.device());
  const std::vector<Tensor> parts = split(result);
  for (std::size_t i = 0; i < parts.size(); ++i) copy_into(parts[i], tensors[i]);
  return record(result, tensors, split);
}

}  // namespace tutti::nn
