#include "nn/autograd/graph.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/trace/span.h"
#include "nn/autograd/gradient_sink.h"
#include "nn/tensor/launch.h"
#include "nn/tensor/parameter_store.h"

namespace tutti::nn {

using namespace detail;

namespace {

thread_local bool grad_enabled = true;

bool needs_gradient(const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }

std::uint64_t sum_versions(const Tensor& result, const std::vector<Tensor>& inputs) {
  std::uint64_t sum = state_of(result).storage->version;
  for (const Tensor& input : inputs) {
    if (input.defined()) sum += state_of(input).storage->version;
  }
  return sum;
}

Tensor gradient_buffer(const Tensor& leaf) {
  TensorState& state = state_of(leaf);
  if (state.sink != nullptr) return state.sink->gradient_buffer(state.index);
  if (!state.grad.defined()) state.grad = empty(state.shape, DType::Float32, leaf.device());
  return state.grad;
}

void check_gradient(const Tensor& tensor, const Tensor& gradient) {
  if (gradient.shape() != tensor.shape() || gradient.dtype() != DType::Float32 ||
      gradient.device() != tensor.device()) {
    refuse("the gradient of {} cannot be {}", to_string(tensor), to_string(gradient));
  }
}

/// One run of `backward`.
class Pass {
 public:
  Pass() = default;
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;

  /// After an error, leaves the tensors ready for another pass.
  ~Pass() {
    for (const std::vector<Tensor>* list : {&results_, &leaves_}) {
      for (const Tensor& tensor : *list) {
        if (TensorState* state = Access::state(tensor)) {
          state->awaited = 0;
          state->received = {};
        }
      }
    }
  }

  void run(const Tensor& root, const Tensor& gradient) {
    explore(root);
    std::ranges::sort(sinks_, std::greater(), &GradientSink::birth);
    std::size_t begun = 0;
    std::size_t ended = 0;
    try {
      for (; begun < sinks_.size(); ++begun) sinks_[begun]->begin_backward(sinks_.size() == 1);
      for (const Tensor& result : results_) {
        const Node& node = *state_of(result).node;
        if (node.announce) node.announce();
      }
      contribute(root, gradient);
      // Each handle is dropped in turn, which frees activations as early as can be.
      for (Tensor& result : results_) run_node(std::exchange(result, {}));
      while (ended < begun) sinks_[ended++]->end_backward();
    } catch (...) {
      for (std::size_t i = ended; i < begun; ++i) sinks_[i]->abandon_backward();
      throw;
    }
  }

 private:
  /// Finds all that `root` depends on, and checks it before anything changes.
  void explore(const Tensor& root) {
    reach(root);
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile.
    for (std::size_t next = 0; next < results_.size(); ++next) {
      const Node& node = *state_of(results_[next]).node;
      if (!node.backward) {
        fail(ErrorKind::InvalidState,
             "backward has already run through {}, and freed its graph. Add the losses up and call "
             "it once, or detach() what is carried over.",
             to_string(results_[next]));
      }
      if (node.versions != sum_versions(results_[next], node.inputs)) {
        fail(ErrorKind::InvalidState,
             "{}, or an input of it, was changed in place after it was computed. Call backward "
             "before such a change, or before the optimizer's step.",
             to_string(results_[next]));
      }
      if (node.announce && node.sink.expired()) {
        fail(ErrorKind::InvalidState,
             "the wrapper that computed {} is gone, so gradients would not be averaged. Keep it "
             "until after backward.",
             to_string(results_[next]));
      }
      add_sink(node.sink.lock().get());
      for (const Tensor& input : node.inputs) {
        if (needs_gradient(input)) reach(input);
      }
    }
    std::ranges::sort(results_, std::greater(),
                      [](const Tensor& result) { return state_of(result).node->sequence; });
  }

  void reach(const Tensor& tensor) {
    TensorState& state = state_of(tensor);
    if (state.awaited++ > 0) return;
    (state.node != nullptr ? results_ : leaves_).push_back(tensor);
    add_sink(state.sink);
  }

  void add_sink(GradientSink* sink) {
    if (sink != nullptr && std::ranges::count(sinks_, sink) == 0) sinks_.push_back(sink);
  }

  static void run_node(const Tensor& result) {
    Node& node = *state_of(result).node;
    const Backward backward = std::exchange(node.backward, nullptr);
    const std::vector<Tensor> inputs = std::move(node.inputs);
    const Tensor gradient = take_gradient(result);
    // A sink counts on its nodes, whether or not a gradient arrives.
    const std::vector<Tensor> gradients = gradient.defined() || !node.sink.expired()
                                              ? backward(gradient)
                                              : std::vector<Tensor>(inputs.size());
    if (gradients.size() != inputs.size()) {
      refuse("a backward function gave {} gradients for {} inputs", gradients.size(),
             inputs.size());
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (needs_gradient(inputs[i])) contribute(inputs[i], gradients[i]);
    }
  }

  static void contribute(const Tensor& tensor, const Tensor& gradient) {
    TensorState& state = state_of(tensor);
    if (gradient.defined()) {
      check_gradient(tensor, gradient);
      // Not in place: one tensor may be the gradient of several.
      state.received =
          state.received.defined() ? map(MapOp::Add, state.received, gradient) : gradient;
    }
    if (--state.awaited == 0 && state.node == nullptr) keep_gradient(tensor);
  }

  static Tensor take_gradient(const Tensor& tensor) {
    TensorState& state = state_of(tensor);
    Tensor gradient = std::exchange(state.received, {});
    if (!gradient.defined()) return gradient;
    // Over a copy, since a hook may remove itself.
    for (const auto& [key, hook] : decltype(state.hooks)(state.hooks)) {
      if (Tensor replacement = hook(gradient); replacement.defined()) {
        check_gradient(tensor, replacement);
        gradient = std::move(replacement);
      }
    }
    return gradient;
  }

  static void keep_gradient(const Tensor& leaf) {
    TensorState& state = state_of(leaf);
    const Tensor gradient = take_gradient(leaf);
    if (!gradient.defined()) return;
    const Tensor buffer = gradient_buffer(leaf);
    if (state.has_grad) {
      map_into(buffer, MapOp::Add, buffer, gradient);
    } else if (!gradient.is(buffer)) {
      copy_into(buffer, gradient);
    }
    state.has_grad = true;
    if (state.sink != nullptr) state.sink->gradient_ready(state.index);
  }

  std::vector<Tensor> results_;
  std::vector<Tensor> leaves_;
  std::vector<GradientSink*> sinks_;
};

}  // namespace

NoGrad::NoGrad() : previous_(std::exchange(grad_enabled, false)) {}
NoGrad::~NoGrad() { grad_enabled = previous_; }
bool is_grad_enabled() { return grad_enabled; }

std::uint64_t detail::next_sequence() {
  static std::atomic<std::uint64_t> sequence = 0;
  return sequence.fetch_add(1, std::memory_order_relaxed);
}

Node& detail::attach_node(const Tensor& result, std::vector<Tensor> inputs, Backward backward) {
  TensorState& state = state_of(result);
  const std::uint64_t versions = sum_versions(result, inputs);
  state.node = std::make_unique<Node>(
      Node{std::move(inputs), std::move(backward), next_sequence(), versions});
  state.requires_grad = true;
  return *state.node;
}

Tensor detail::record(Tensor result, std::vector<Tensor> inputs, Backward backward) {
  if (grad_enabled && result.dtype() == DType::Float32 &&
      std::ranges::any_of(inputs, needs_gradient)) {
    attach_node(result, std::move(inputs), std::move(backward));
  }
  return result;
}

Tensor detail::gradient_destination(const Tensor& input) {
  const TensorState& state = state_of(input);
  const bool is_only_contribution =
      state.awaited == 1 && !state.received.defined() && !state.has_grad;
  if (state.node == nullptr && is_only_contribution && state.hooks.empty()) {
    return gradient_buffer(input);
  }
  return empty(state.shape, DType::Float32, input.device());
}

Tensor custom_function(std::vector<Tensor> inputs, const std::function<Tensor()>& forward,
                       Backward backward) {
  if (!forward || !backward) refuse("custom_function needs both a forward and a backward function");
  Tensor result;
  {
    const NoGrad no_grad;
    result = forward().detach();
  }
  return record(std::move(result), std::move(inputs), std::move(backward));
}

bool Tensor::requires_grad() const { return state_of(*this).requires_grad; }

const Tensor& Tensor::set_requires_grad(bool value) const {
  TensorState& state = state_of(*this);
  if (value == state.requires_grad) return *this;
  check_floats(*this);
  if (state.node != nullptr) {
    refuse("an operation made {}, so it requires a gradient. Use detach().", to_string(*this));
  }
  if (state.sink != nullptr && !state.sink->is_averaged(state.index)) {
    fail(ErrorKind::InvalidState,
         "this parameter was frozen when its model was wrapped, so its gradient would not be "
         "averaged. Wrap the model first, and freeze it then.");
  }
  state.requires_grad = value;
  return *this;
}

void Tensor::backward(const Tensor& gradient) const {
  if (!requires_grad()) {
    fail(ErrorKind::InvalidState,
         "{} depends on nothing that requires a gradient. Was it computed under NoGrad?",
         to_string(*this));
  }
  if (gradient.defined()) {
    check_gradient(*this, gradient);
  } else if (numel() != 1) {
    refuse("backward takes a scalar, not {}. Reduce it, or pass its gradient.", to_string(*this));
  }
  const tutti::detail::TraceSpan span("backward");
  const NoGrad no_grad;
  Pass().run(*this, gradient.defined() ? gradient : ones(shape(), DType::Float32, device()));
}

Tensor Tensor::grad() const {
  const TensorState& state = state_of(*this);
  if (is_sharded(state)) {
    fail(ErrorKind::InvalidState,
         "this parameter's gradient is sharded over the ranks. Call whole_grad() on all of them.");
  }
  return state.has_grad ? gradient_buffer(*this) : Tensor();
}

Tensor Tensor::whole_grad() const {
  const TensorState& state = state_of(*this);
  if (!is_sharded(state)) return grad();
  state.store->check_exchanged();
  if (!state.has_grad) return {};
  return state.store->gather(state.index, state.store->gradient_slice(state.index));
}

void Tensor::zero_grad() const { state_of(*this).has_grad = false; }

int Tensor::register_hook(std::function<Tensor(const Tensor&)> hook) const {
  TensorState& state = state_of(*this);
  if (!hook) refuse("the hook is an empty function");
  if (!state.requires_grad) refuse("{} has no gradient for a hook to see", to_string(*this));
  state.hooks[state.next_hook] = std::move(hook);
  return state.next_hook++;
}

void Tensor::remove_hook(int key) const { state_of(*this).hooks.erase(key); }

}  // namespace tutti::nn
