// The backward pass.
#include <algorithm>
#include <map>
#include <utility>

#include "core/trace/span.h"
#include "nn/autograd/gradient_sink.h"
#include "nn/autograd/graph.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

/// `gradient` in float32. It may also come in the type of `tensor`.
Tensor checked_gradient(const Tensor& tensor, const Tensor& gradient) {
  if (gradient.shape() != tensor.shape() || gradient.device() != tensor.device() ||
      (gradient.dtype() != DType::Float32 && gradient.dtype() != tensor.dtype())) {
    refuse("the gradient of {} cannot be {}", to_string(tensor), to_string(gradient));
  }
  return gradient.to(DType::Float32);
}

/// As in PyTorch, an input must require its gradient both when it is used and in the pass.
bool takes_gradient(const Node& node, std::size_t input) {
  return node.edges[input] && node.inputs[input].requires_grad();
}

std::string overwritten(const Tensor& result, const SavedValue& saved) {
  return fmt::format(
      "the gradient of {} needs {}, which was changed in place after it was computed: by a "
      "collective, through its memory, or as a gradient that was written anew. Use a "
      "detach().clone() in one of the two places, or call backward first.",
      to_string(result), to_string(saved.value()));
}

/// What the program's own backward function reads shows only as it runs. So while this lives, the
/// overwritten values that it may read have no memory, and a use of one throws.
class Withheld {
 public:
  Withheld(const Tensor& result, const std::list<SavedValue>& saved) {
    std::vector<const SavedValue*> changed;
    for (const SavedValue& value : saved) {
      if (value.has_changed()) changed.push_back(&value);
    }
    for (const SavedValue* value : changed) {
      const std::shared_ptr<Storage>& storage = state_of(value->value()).storage;
      if (storage->memory == nullptr) continue;
      storage->when_absent = overwritten(result, *value);
      taken_.emplace_back(storage, std::exchange(storage->memory, nullptr));
    }
  }
  Withheld(const Withheld&) = delete;
  Withheld& operator=(const Withheld&) = delete;

  ~Withheld() {
    for (auto& [storage, memory] : taken_) {
      storage->memory = std::move(memory);
      storage->when_absent.clear();
    }
  }

 private:
  std::vector<std::pair<std::shared_ptr<Storage>, std::shared_ptr<void>>> taken_;
};

std::vector<Tensor> differentiate(const Tensor& result, Node& node, const Tensor& gradient) {
  if (node.is_custom) {
    const Withheld withheld(result, node.saved);
    // Else each `view()` that the function takes would hash them.
    node.saved.clear();
    return node.backward(dense(gradient));
  }
  std::vector<Tensor> gradients = node.backward(gradient);
  // An async call, or a hook, may have written since the pass began.
  for (const SavedValue& saved : node.saved) {
    if (saved.is_hashed() && saved.has_changed()) {
      throw Error(ErrorKind::InvalidState, overwritten(result, saved));
    }
  }
  return gradients;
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
          state->received = state->destination = {};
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
      for (const auto& [sequence, scope] : scopes_) scope->announce();
      contribute(root, gradient);
      // Each handle is dropped in turn, which frees activations as early as can be.
      for (Tensor& result : results_) {
        enter_scopes_from(state_of(result).node->sequence);
        run_node(std::exchange(result, {}));
      }
      enter_scopes_from(0);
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
      check_node(results_[next]);
      add_scopes(results_[next]);
      const Node& node = *state_of(results_[next]).node;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (takes_gradient(node, i)) reach(node.inputs[i]);
      }
    }
    std::ranges::sort(results_, std::greater(),
                      [](const Tensor& result) { return state_of(result).node->sequence; });
  }

  static void check_node(const Tensor& result) {
    const Node& node = *state_of(result).node;
    if (!node.backward) {
      fail(ErrorKind::InvalidState,
           "backward has already run through {}, and freed its graph. Add the losses up and call "
           "it once, or detach() what is carried over.",
           to_string(result));
    }
    if (node.versions != sum_versions(result, node.inputs)) {
      fail(ErrorKind::InvalidState,
           "{}, or an input of it, was changed in place after it was computed. Call backward "
           "before such a change, or before the optimizer's step.",
           to_string(result));
    }
    if (node.is_custom) return;
    for (const SavedValue& saved : node.saved) {
      if (saved.has_changed()) throw Error(ErrorKind::InvalidState, overwritten(result, saved));
    }
  }

  void add_scopes(const Tensor& result) {
    for (const std::shared_ptr<Scope>& scope : state_of(result).node->scopes) {
      // Its forward pass has thrown, or is still running.
      if (!scope->announce) continue;
      if (scope->sink.expired()) {
        fail(ErrorKind::InvalidState,
             "the wrapper that computed {} is gone, so gradients would not be averaged. Keep it "
             "until after backward.",
             to_string(result));
      }
      add_sink(scope->sink.lock().get());
      scopes_.emplace(scope->sequence, scope);
    }
  }

  void enter_scopes_from(std::uint64_t sequence) {
    while (!scopes_.empty() && scopes_.begin()->first >= sequence) {
      const auto next = scopes_.extract(scopes_.begin());
      const Scope& scope = *next.mapped();
      if (scope.enter && !scope.sink.expired()) scope.enter();
    }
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
    // Taken out, so that it is freed whatever happens. What stays tells that it has run.
    Node& kept = *state_of(result).node;
    Node node = std::exchange(kept, {.follows_cast = kept.follows_cast});
    const Tensor gradient = take_gradient(result);
    const std::vector<Tensor> gradients = gradient.defined()
                                              ? differentiate(result, node, gradient)
                                              : std::vector<Tensor>(node.inputs.size());
    if (gradients.size() != node.inputs.size()) {
      refuse("a backward function gave {} gradients for {} inputs", gradients.size(),
             node.inputs.size());
    }
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (takes_gradient(node, i)) contribute(node.inputs[i], gradients[i]);
    }
  }

  static void contribute(const Tensor& tensor, const Tensor& gradient) {
    TensorState& state = state_of(tensor);
    if (gradient.defined()) add_part(state, checked_gradient(tensor, gradient));
    if (--state.awaited == 0 && state.node == nullptr) keep_gradient(tensor);
  }

  static void add_part(TensorState& state, const Tensor& part) {
    if (!state.received.defined()) {
      state.received = part;
      return;
    }
    // Only the destination may be overwritten: another tensor may be several tensors' gradient.
    if (!same_elements(state.received, state.destination) &&
        !same_elements(part, state.destination)) {
      state.destination = empty(state.shape, DType::Float32, part.device());
    }
    map_into(state.destination, MapOp::Add, state.received, part);
    state.received = state.destination;
  }

  static Tensor take_gradient(const Tensor& tensor) {
    TensorState& state = state_of(tensor);
    state.destination = {};
    Tensor gradient = std::exchange(state.received, {});
    if (!gradient.defined()) return gradient;
    // The program's own functions may take a view of it.
    if (!state.hooks.empty()) gradient = dense(gradient);
    // Over a copy, since a hook may remove itself.
    for (const auto& [key, hook] : decltype(state.hooks)(state.hooks)) {
      if (const Tensor replacement = hook(gradient); replacement.defined()) {
        gradient = checked_gradient(tensor, replacement);
      }
    }
    return gradient;
  }

  static void keep_gradient(const Tensor& leaf) {
    TensorState& state = state_of(leaf);
    const Tensor gradient = take_gradient(leaf);
    if (!gradient.defined()) return;
    const Tensor buffer = gradient_buffer(leaf);
    before_gradient_write(buffer);
    const float weight = state.sink != nullptr ? state.sink->pass_weight() : 1;
    if (weight == 0) {
      // A mean over no samples often has NaN as its gradient, which a product would keep.
      if (!state.has_grad) fill_into(buffer, 0);
    } else if (state.has_grad) {
      map_into(buffer, MapOp::AddScaled, buffer, gradient, weight);
    } else if (weight != 1) {
      map_into(buffer, MapOp::MultiplyScalar, gradient, gradient, weight);
    } else if (!same_elements(gradient, buffer)) {
      copy_into(buffer, gradient);
    }
    state.has_grad = true;
    if (state.sink != nullptr) state.sink->gradient_ready(state.index);
  }

  std::vector<Tensor> results_;
  std::vector<Tensor> leaves_;
  std::vector<GradientSink*> sinks_;
  /// Those yet to be entered, by their sequence.
  std::map<std::uint64_t, std::shared_ptr<Scope>, std::greater<>> scopes_;
};

}  // namespace

void Tensor::backward(const Tensor& gradient) const {
  if (!requires_grad()) {
    fail(ErrorKind::InvalidState, "{} depends on nothing that requires a gradient. {}",
         to_string(*this),
         state_of(*this).follows_whole
             ? "whole() passes none: use the parameter itself inside nn::with_whole."
             : "Was it computed under NoGrad?");
  }
  if (!gradient.defined() && numel() != 1) {
    refuse("backward takes a scalar, not {}. Reduce it, or pass its gradient.", to_string(*this));
  }
  const tutti::detail::TraceSpan span("backward");
  const NoGrad no_grad;
  Pass().run(*this, gradient.defined() ? checked_gradient(*this, gradient)
                                       : ones(shape(), DType::Float32, device()));
}

}  // namespace tutti::nn
