// Tensors, and the functions that make them.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tutti/view.h>

namespace tutti::nn {

class Tensor;

namespace detail {
struct Access;
struct TensorState;
TUTTI_API std::string format_values(const Tensor& tensor);
}  // namespace detail

/// The length of each dimension, outermost first; at most 8. A scalar has none.
using Shape = std::vector<std::int64_t>;

/// A handle on an N-dimensional array; copies refer to the same one. It holds any `DType`, and
/// computes in float32. Dimensions may count from the end: -1 is the last. On a GPU all work is
/// queued on the default stream.
class TUTTI_API Tensor {
 public:
  /// No tensor at all: `defined()` is false, and most other calls throw.
  Tensor() = default;

  bool defined() const { return state_ != nullptr; }
  /// Whether both are handles on one tensor.
  bool is(const Tensor& other) const { return state_ == other.state_; }
  const Shape& shape() const;
  /// The number of dimensions.
  int dim() const;
  /// The length of one dimension.
  std::int64_t size(int dim) const;
  /// The number of elements.
  std::int64_t numel() const;
  DType dtype() const;
  Device device() const;
  bool is_contiguous() const;

  /// The elements in place, as collectives take them. A strided tensor is refused. `backward`
  /// throws if a value that it needs has been changed through them.
  View view() const;
  operator View() const& { return view(); }
  operator ConstView() const& { return const_view(); }
  /// A temporary's memory may be gone before the view is used: name the tensor first.
  operator View() const&& = delete;
  operator ConstView() const&& = delete;
  /// Copies the elements out in row-major order, converted to the type of `destination`.
  void copy_to(View destination) const;
  template <Element T = float>
  std::vector<T> to_vector() const {
    std::vector<T> values(numel());
    copy_to(values);
    return values;
  }
  /// The only element.
  template <Element T = float>
  T item() const {
    T value{};
    copy_to({&value, 1});
    return value;
  }

  // These give the tensor itself where nothing has to change.
  Tensor to(Device device) const;
  /// A cast between float types passes gradients.
  Tensor to(DType dtype) const;
  Tensor contiguous() const;

  /// A copy with elements of its own.
  Tensor clone() const;

  // These share their elements with this tensor; `reshape` copies a strided one.
  /// One length may be -1: whatever is left.
  Tensor reshape(Shape shape) const;
  Tensor transpose(int first, int second) const;
  /// Dimension i of the result is dimension `dims[i]` of this one.
  Tensor permute(const std::vector<int>& dims) const;
  /// Slices of `size` positions along `dim`. The last may be shorter.
  std::vector<Tensor> split(std::int64_t size, int dim = 0) const;
  /// Positions [begin, end) along `dim`. Negative ones count from the end.
  Tensor slice(int dim, std::int64_t begin, std::int64_t end) const;
  /// Position `index` along `dim`, without that dimension.
  Tensor select(int dim, std::int64_t index) const;
  /// Repeats dimensions of length 1, and adds leading ones.
  Tensor expand(const Shape& shape) const;
  /// The same elements, outside autograd.
  Tensor detach() const;

  // In place. A tensor that requires a gradient allows these only under `NoGrad`.
  /// `source` may have any type and device, and is broadcast.
  const Tensor& copy_(const Tensor& source) const;
  const Tensor& fill_(double value) const;
  /// Adds `factor` times `other`.
  const Tensor& add_(const Tensor& other, float factor = 1) const;
  const Tensor& mul_(float factor) const;

  bool requires_grad() const;
  /// For a float32 tensor that no operation made. False freezes a parameter: operations that run
  /// meanwhile never give it a gradient.
  const Tensor& set_requires_grad(bool value = true) const;
  /// Adds this scalar's derivatives to the gradients of the tensors that require one. For a larger
  /// tensor, pass the `gradient` of the scalar with respect to it. The graph is freed as it runs.
  void backward(const Tensor& gradient = {}) const;
  /// The gradient, or no tensor if there is none. Its memory is used again after `zero_grad`.
  /// Throws for a sharded parameter: see `whole_grad`.
  Tensor grad() const;
  void zero_grad() const;
  /// `hook` sees this tensor's complete gradient in each backward pass, before it is added to
  /// `grad()` or passed on. It returns a replacement, or no tensor. Gives a key for `remove_hook`.
  int register_hook(std::function<Tensor(const Tensor& gradient)> hook) const;
  void remove_hook(int key) const;

  // As `detach()` and `grad()`. Where those are sharded, these are collective and give a copy,
  // which refuses writes. To compute a loss from a sharded parameter, see `with_whole`.
  Tensor whole() const;
  Tensor whole_grad() const;

 private:
  friend struct detail::Access;
  ConstView const_view() const;

  std::shared_ptr<detail::TensorState> state_;
};

/// A tensor whose elements are not set.
TUTTI_API Tensor empty(Shape shape, DType dtype = DType::Float32, Device device = {});
TUTTI_API Tensor zeros(Shape shape, DType dtype = DType::Float32, Device device = {});
TUTTI_API Tensor ones(Shape shape, DType dtype = DType::Float32, Device device = {});
TUTTI_API Tensor full(Shape shape, double value, DType dtype = DType::Float32, Device device = {});
/// 0, 1, ..., `count` - 1.
TUTTI_API Tensor arange(std::int64_t count, DType dtype = DType::Int64, Device device = {});

/// A copy of `values` on `device`.
TUTTI_API Tensor tensor(ConstView values, Shape shape, Device device = {});
TUTTI_API Tensor tensor(std::initializer_list<float> values, Shape shape, Device device = {});
/// A tensor on `memory` itself, which must outlive it and any graph that uses it, or be kept alive
/// by `owner`.
TUTTI_API Tensor borrow(View memory, Shape shape, std::shared_ptr<void> owner = {});
/// A tensor on a field of a `Loader`'s batch, which it keeps alive.
template <class BatchField>
  requires requires(const BatchField& field) { borrow(field.data, field.shape, field.owner); }
Tensor borrow(const BatchField& field) {
  return borrow(field.data, field.shape, field.owner);
}

/// A float32 tensor that takes no memory until its first use, when `fill` writes it. A model whose
/// parameters are made so can be sharded without ever being whole. `fill` may run on one rank only,
/// so it must not draw from `shared_generator()`: give it a copy, or a generator of its own.
TUTTI_API Tensor deferred(Shape shape, std::function<void(std::span<float>)> fill,
                          Device device = {});

// These draw from `shared_generator()` at once, so they are alike on all ranks. Like a `deferred`
// tensor, the result takes no memory until its first use.
TUTTI_API Tensor uniform(Shape shape, float low = 0, float high = 1, Device device = {});
TUTTI_API Tensor normal(Shape shape, float mean = 0, float deviation = 1, Device device = {});

// For noise, which differs between ranks even with no seed. Each takes one draw of `rank_random()`.
TUTTI_API Tensor rank_uniform(Shape shape, float low = 0, float high = 1, Device device = {});
TUTTI_API Tensor rank_normal(Shape shape, float mean = 0, float deviation = 1, Device device = {});

/// "float32[64, 10] on cpu"
TUTTI_API std::string to_string(const Tensor& tensor);
/// Prints the values in nested brackets. Of a large tensor it prints each dimension's ends. It is a
/// template so that a program's own `operator<<` takes precedence.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream,
                                             const Tensor& tensor) {
  return stream << detail::format_values(tensor);
}

/// How many threads compute on the CPU. By default that is `OMP_NUM_THREADS`, or else this rank's
/// share of the cores. No result depends on it.
TUTTI_API int num_threads();
/// 0 brings back the default.
TUTTI_API void set_num_threads(int count);

/// Tensors' memory is kept for reuse. This hands what is idle back to the system.
TUTTI_API void release_cached_memory(Device device = {});

}  // namespace tutti::nn
