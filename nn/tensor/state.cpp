#include "nn/tensor/state.h"

#include <utility>

#include <tutti/random.h>

#include "core/device/device.h"
#include "nn/kernels/common/table.h"

namespace tutti::nn::detail {

std::uint64_t next_birth() {
  static std::atomic<std::uint64_t> births = 1;
  return births.fetch_add(1, std::memory_order_relaxed);
}

std::uint64_t& replay_start() {
  thread_local std::uint64_t birth = 0;
  return birth;
}

void* Storage::data() {
  if (memory != nullptr || bytes == 0) return memory.get();
  if (!fill) fail(ErrorKind::InvalidState, "{}", when_absent);
  std::shared_ptr<void> filled = cpu_kernels().allocate(bytes);
  const std::span<float> values(static_cast<float*>(filled.get()), bytes / sizeof(float));
  const std::mt19937 shared = shared_generator();
  fill(values);
  if (shared_generator() != shared) {
    fail(ErrorKind::InvalidState,
         "a deferred tensor was filled from shared_generator(), which would then differ between "
         "ranks. Use uniform or normal, or a generator of its own.");
  }
  if (!device.is_cpu()) {
    std::shared_ptr<void> moved = kernels(device).allocate(bytes);
    tutti::detail::copy(values, View(moved.get(), values.size(), DType::Float32, device));
    filled = std::move(moved);
  }
  memory = std::move(filled);
  fill = nullptr;
  return memory.get();
}

// A node holds its inputs, and they their nodes. Freed by recursion, a long chain would overflow
// the stack, so the outermost destructor frees them one by one.
TensorState::~TensorState() {
  thread_local std::vector<std::unique_ptr<Node>>* orphans = nullptr;
  if (node == nullptr) return;
  if (orphans != nullptr) {
    orphans->push_back(std::move(node));
    return;
  }
  std::vector<std::unique_ptr<Node>> queue;
  orphans = &queue;
  node.reset();
  while (!queue.empty()) {
    const std::unique_ptr<Node> next = std::move(queue.back());
    queue.pop_back();
  }
  orphans = nullptr;
}

View memory_of(const Tensor& tensor) {
  if (!tensor.is_contiguous()) {
    refuse(
        "{} is strided, so its elements are not side by side. Keep a contiguous() one and pass "
        "that, and copy_() any result back.",
        to_string(tensor));
  }
  return {data_of<void>(tensor), static_cast<std::size_t>(tensor.numel()), tensor.dtype(),
          tensor.device()};
}

Tensor view_of(const Tensor& base, Shape shape, Shape strides, std::int64_t offset) {
  Tensor view;
  TensorState& state = *(Access::state(view) = std::make_shared<TensorState>());
  state.storage = state_of(base).storage;
  state.dtype = base.dtype();
  state.numel = count_elements(shape);
  state.shape = std::move(shape);
  state.strides = std::move(strides);
  state.offset = state.numel == 0 ? 0 : offset;
  return view;
}

Tensor flat_view(const Tensor& base, std::int64_t first, std::int64_t count) {
  return view_of(base, {count}, {1}, state_of(base).offset + first);
}

bool same_elements(const Tensor& a, const Tensor& b) {
  if (!b.defined()) return false;
  const TensorState& first = state_of(a);
  const TensorState& second = state_of(b);
  return first.storage == second.storage && first.offset == second.offset &&
         first.strides == second.strides;
}

bool fills_storage(const Tensor& tensor) {
  const TensorState& state = state_of(tensor);
  return tensor.is_contiguous() && state.numel * size_of(state.dtype) == state.storage->bytes;
}

std::int64_t count_elements(const Shape& shape) {
  // Far more than any memory holds, and far from overflowing a size in bytes.
  constexpr std::int64_t kMostElements = std::int64_t{1} << 48;
  if (shape.size() > kMaxDims) {
    refuse("a tensor has at most {} dimensions, not {}", kMaxDims, shape_text(shape));
  }
  std::int64_t extent = 1;
  bool is_empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) refuse("the shape {} has a negative length", shape_text(shape));
    if (size == 0) {
      is_empty = true;
    } else if (__builtin_mul_overflow(extent, size, &extent) || extent > kMostElements) {
      refuse("a tensor of shape {} is too large for any memory", shape_text(shape));
    }
  }
  return is_empty ? 0 : extent;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

std::string shape_text(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return fmt::format("[{}]", text);
}

int resolve_dim(const Tensor& tensor, int dim) {
  const int dims = tensor.dim();
  if (dim < -dims || dim >= dims) refuse("{} has no dimension {}", to_string(tensor), dim);
  return dim < 0 ? dim + dims : dim;
}

}  // namespace tutti::nn::detail
