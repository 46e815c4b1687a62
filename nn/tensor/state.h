// What lies behind a Tensor.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tutti/nn/autograd.h>
#include <tutti/nn/tensor.h>

#include "core/base/fail.h"
#include "nn/tensor/exposure.h"

namespace tutti::nn {

class Module;
class Optimizer;
class Scheduler;

namespace detail {

using tutti::detail::fail;
using tutti::detail::refuse;

class GradientSink;
class ParameterStore;
struct ModuleState;
struct OptimizerState;

/// A stretch of a wrapped model's forward pass. A backward pass that reaches any of its nodes tells
/// `sink`, even if it reaches no parameter. All is unset until the stretch has ended.
struct Scope {
  std::weak_ptr<GradientSink> sink = {};
  /// Above the `sequence` of the nodes that were made in it.
  std::uint64_t sequence = 0;
  /// Runs in such a pass before any node does.
  std::function<void()> announce = {};
  /// Runs after all later nodes and before all others, whether or not a gradient arrives.
  std::function<void()> enter = {};
};

std::uint64_t next_birth();
/// While `recompute` runs a body again, this thread's writes in place skip the storages that were
/// born before this: the first run has made them. Otherwise it is 0.
std::uint64_t& replay_start();

/// The elements that a tensor and its views share. They find them anew at each use, so the memory
/// may be moved into a bucket, or taken away and brought back.
struct Storage {
  ~Storage();

  /// Rises with each storage made.
  const std::uint64_t birth = next_birth();
  Device device = {};
  std::size_t bytes = 0;
  std::shared_ptr<void> memory = {};
  /// Writes the elements when they are first needed.
  std::function<void(std::span<float>)> fill = {};
  /// The error for using the elements while there is no memory. Set for a sharded parameter.
  std::string when_absent = {};
  /// Counts changes in place.
  std::uint64_t version = 0;
  /// While a sharded parameter is whole in a forward pass: the scope that does so in backward.
  std::shared_ptr<Scope> scope = {};
  /// Set for a gathered copy, a write to which would be lost.
  bool is_read_only = false;

  /// Whether the program has had its address, to read it.
  std::atomic<bool> is_lent = false;

  // See exposure.h.
  std::atomic<bool> is_exposed = false;
  std::list<SavedValue*> saved = {};
  std::optional<std::uint64_t> exposed_hash = {};

  void* data();
  bool is_sharded() const { return !when_absent.empty(); }
};

/// How a tensor was computed.
struct Node {
  std::vector<Tensor> inputs = {};
  Backward backward = {};
  /// Rises with each node made. Nodes run in falling order, which is the same on every rank.
  std::uint64_t sequence = 0;
  /// The sum of the versions of the result and the inputs, when it was made.
  std::uint64_t versions = 0;
  /// For each input: whether it required a gradient then.
  std::vector<bool> edges = {};
  /// What `backward` reads; or, if it is the program's own function, what it may read.
  std::list<SavedValue> saved = {};
  bool is_custom = false;
  /// Whether the result is its input with the last two dimensions swapped.
  bool is_transpose = false;
  /// Set if the result is a part of its input: takes that part of any tensor of the input's shape.
  std::function<Tensor(const Tensor&)> take_part = {};
  /// Whether every path from here to a leaf goes through another type than float32. Programs use
  /// such a result as plain data too, so what would cut its gradient off is not refused.
  bool follows_cast = false;
  std::vector<std::shared_ptr<Scope>> scopes = {};
};

struct TensorState {
  TensorState() = default;
  TensorState(const TensorState&) = delete;
  TensorState& operator=(const TensorState&) = delete;
  ~TensorState();

  std::shared_ptr<Storage> storage;
  DType dtype = DType::Float32;
  Shape shape;
  /// In elements, as is `offset`.
  Shape strides;
  std::int64_t offset = 0;
  std::int64_t numel = 0;

  bool requires_grad = false;
  /// Whether it was computed from a trained parameter's `whole()`, and has lost that gradient.
  bool follows_whole = false;
  /// Null for a leaf.
  std::unique_ptr<Node> node;
  std::map<int, std::function<Tensor(const Tensor&)>> hooks;
  int next_hook = 0;
  /// A leaf's gradient. Its memory stays when `has_grad` goes.
  Tensor grad;
  bool has_grad = false;

  /// During a backward pass: how many contributions are yet to come, and the sum of the others.
  int awaited = 0;
  Tensor received;
  /// Memory that the pass has set aside for the gradient, and so may add to in place.
  Tensor destination;

  /// Both are set while the tensor is parameter `index` of a wrapped model.
  GradientSink* sink = nullptr;
  ParameterStore* store = nullptr;
  std::size_t index = 0;
};

/// Reaches behind the public classes.
struct Access {
  static std::shared_ptr<TensorState>& state(Tensor& tensor) { return tensor.state_; }
  static TensorState* state(const Tensor& tensor) { return tensor.state_.get(); }
  static ModuleState& state(const Module& module);
  static const std::shared_ptr<OptimizerState>& state(const Optimizer& optimizer);
  static OptimizerState& state(const Scheduler& scheduler);
};

inline TensorState& state_of(const Tensor& tensor) {
  TensorState* state = Access::state(tensor);
  if (state == nullptr) refuse("the tensor is undefined: check defined() before using it");
  return *state;
}

/// The first element.
template <class T = float>
T* data_of(const Tensor& tensor) {
  const TensorState& state = state_of(tensor);
  void* first =
      static_cast<std::byte*>(state.storage->data()) + state.offset * size_of(state.dtype);
  return static_cast<T*>(first);
}

template <class T = float>
T* data_or_null(const Tensor& tensor) {
  return tensor.defined() ? data_of<T>(tensor) : nullptr;
}

/// As `Tensor::view`, for the library's own use: it does not expose the storage.
View memory_of(const Tensor& tensor);

inline bool follows_cast(const Tensor& tensor) {
  const TensorState& state = state_of(tensor);
  return state.node != nullptr && state.node->follows_cast;
}

/// Another tensor on the storage of `base`, outside autograd.
Tensor view_of(const Tensor& base, Shape shape, Shape strides, std::int64_t offset);
/// `count` adjacent elements of a contiguous tensor, as a vector outside autograd.
Tensor flat_view(const Tensor& base, std::int64_t first, std::int64_t count);
/// Whether two tensors of one shape are the same elements in the same order. `b` may be no tensor.
bool same_elements(const Tensor& a, const Tensor& b);
/// Whether the tensor covers its storage, in order.
bool fills_storage(const Tensor& tensor);

/// Refuses a shape that no tensor can have.
std::int64_t count_elements(const Shape& shape);
Shape row_major_strides(const Shape& shape);
/// "[64, 10]"
std::string shape_text(const Shape& shape);
/// The position of `dim`, which may be negative, in the shape of `tensor`.
int resolve_dim(const Tensor& tensor, int dim);

}  // namespace detail
}  // namespace tutti::nn
