#include "nn/autograd/graph.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <numeric>
#include <utility>

#include "core/base/log.h"
#include "nn/autograd/gradient_sink.h"
#include "nn/tensor/launch.h"
#include "nn/tensor/parameter_store.h"

namespace tutti::nn {

using namespace detail;

namespace {

thread_local bool grad_enabled = true;
thread_local Tape* innermost_tape = nullptr;

bool follows_whole(const Tensor& tensor) {
  return tensor.defined() && state_of(tensor).follows_whole;
}

/// Notes how `result` came about, whatever the inputs require.
Node& attach_node(const Tensor& result, std::vector<Tensor> inputs, Backward backward) {
  if (std::ranges::any_of(inputs, follows_whole)) {
    static std::once_flag warned;
    std::call_once(warned, tutti::detail::log, LogLevel::Warning,
                   "a loss uses a parameter's whole(), which passes no gradient to it. For a "
                   "weight penalty, use the parameter itself inside nn::with_whole. If a constant "
                   "is meant, write whole().detach().");
  }
  auto node = std::make_unique<Node>();
  node->backward = std::move(backward);
  node->sequence = next_sequence();
  node->versions = sum_versions(result, inputs);
  bool has_plain_path = std::ranges::none_of(inputs, needs_gradient);
  for (const Tensor& input : inputs) {
    node->edges.push_back(needs_gradient(input));
    if (!input.defined()) continue;
    has_plain_path = has_plain_path || (input.requires_grad() && !follows_cast(input));
    if (const auto& scope = state_of(input).storage->scope) node->scopes.push_back(scope);
  }
  node->follows_cast = result.dtype() != DType::Float32 || !has_plain_path;
  node->inputs = std::move(inputs);
  TensorState& state = state_of(result);
  state.requires_grad = true;
  Tape::note(result);
  return *(state.node = std::move(node));
}

void save(Node& node, const Tensor& value, bool is_rescued = false) {
  // A sharded parameter can be written to only in a forward pass, which checks for that.
  if (value.defined() && !state_of(value).storage->is_sharded())
    node.saved.emplace_back(value, is_rescued);
}

/// Dense, with the dimensions in the order in which those of `model` lie in memory.
Tensor empty_in_order_of(const Tensor& model) {
  const TensorState& state = state_of(model);
  Tensor result = empty(state.shape, DType::Float32, model.device());
  std::vector<std::size_t> order(state.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t dim) { return state.strides[dim]; });
  std::int64_t stride = 1;
  for (const std::size_t dim : order) {
    state_of(result).strides[dim] = stride;
    stride *= state.shape[dim];
  }
  return result;
}

}  // namespace

NoGrad::NoGrad() : previous_(std::exchange(grad_enabled, false)) {}
NoGrad::~NoGrad() { grad_enabled = previous_; }
bool is_grad_enabled() { return grad_enabled; }

std::uint64_t detail::next_sequence() {
  static std::atomic<std::uint64_t> sequence = 0;
  return sequence.fetch_add(1, std::memory_order_relaxed);
}

std::uint64_t detail::sum_versions(const Tensor& result, const std::vector<Tensor>& inputs) {
  std::uint64_t sum = state_of(result).storage->version;
  for (const Tensor& input : inputs) {
    if (input.defined()) sum += state_of(input).storage->version;
  }
  return sum;
}

Tensor detail::record(Tensor result, std::vector<Tensor> inputs, Backward backward,
                      std::initializer_list<Tensor> reads) {
  if (!grad_enabled || !is_float(result.dtype())) return result;
  if (std::ranges::none_of(inputs, needs_gradient)) {
    state_of(result).follows_whole = std::ranges::any_of(inputs, follows_whole);
    return result;
  }
  Node& node = attach_node(result, std::move(inputs), std::move(backward));
  for (const Tensor& value : reads) save(node, value);
  return result;
}

void detail::read_or_copy(const Tensor& result, const Tensor& value) {
  if (Node* const node = state_of(result).node.get()) save(*node, value, true);
}

Tensor detail::mark(const Tensor& output, std::shared_ptr<Scope> scope) {
  if (!output.defined() || !is_float(output.dtype())) return output;
  Tensor marked = output.detach();
  const auto pass_on = [](const Tensor& gradient) { return std::vector{gradient}; };
  attach_node(marked, {output}, pass_on).scopes.push_back(std::move(scope));
  return marked;
}

Tensor detail::gradient_buffer(const Tensor& leaf) {
  TensorState& state = state_of(leaf);
  if (state.sink != nullptr) return state.sink->gradient_buffer(state.index);
  if (!state.grad.defined()) state.grad = empty(state.shape, DType::Float32, leaf.device());
  return state.grad;
}

Tensor detail::gradient_destination(const Tensor& input) {
  TensorState& state = state_of(input);
  if (state.received.defined() || state.destination.defined() || state.node != nullptr ||
      state.has_grad || !state.hooks.empty()) {
    Tensor memory = empty(state.shape, DType::Float32, input.device());
    if (!state.destination.defined()) state.destination = memory;
    return memory;
  }
  state.destination = gradient_buffer(input);
  before_gradient_write(state.destination);
  return state.destination;
}

Tensor detail::gradient_accumulator(const Tensor& input) {
  TensorState& state = state_of(input);
  if (state.received.defined() && same_elements(state.received, state.destination))
    return state.received;
  const Tensor sum = input.is_contiguous() ? gradient_destination(input) : empty_in_order_of(input);
  if (state.received.defined()) {
    copy_into(sum, state.received);
  } else {
    fill_into(flat_view(sum, 0, sum.numel()), 0);
  }
  return state.received = state.destination = sum;
}

Tensor detail::accumulator_in_whole(const Tensor& input) {
  const TensorState& state = state_of(input);
  if (state.node == nullptr || !state.node->take_part || !state.hooks.empty()) return {};
  const Tensor& whole = state.node->inputs.front();
  if (state_of(whole).node == nullptr) return {};
  const Tensor further = accumulator_in_whole(whole);
  return state.node->take_part(further.defined() ? further : gradient_accumulator(whole));
}

Tensor detail::take_received(const Tensor& input) {
  Tensor& received = state_of(input).received;
  return received.defined() && received.is_contiguous() ? std::exchange(received, {}) : Tensor();
}

Tensor detail::transposed_source(const Tensor& input) {
  const TensorState& state = state_of(input);
  if (state.node == nullptr || !state.node->is_transpose || !state.hooks.empty()) return {};
  const Tensor& source = state.node->inputs.front();
  return source.requires_grad() ? source : Tensor();
}

Tape::Tape()
    : outer_(std::exchange(innermost_tape, this)),
      was_grad_enabled_(std::exchange(grad_enabled, true)) {}

Tape::~Tape() {
  innermost_tape = outer_;
  grad_enabled = was_grad_enabled_;
}

void Tape::note(const Tensor& result) {
  const std::shared_ptr<Storage>& storage = state_of(result).storage;
  if (innermost_tape == nullptr || storage->birth < innermost_tape->start_) return;
  std::vector<std::shared_ptr<Storage>>& listed = innermost_tape->storages_;
  const auto place = std::ranges::lower_bound(listed, storage->birth, {}, &Storage::birth);
  if (place == listed.end() || *place != storage) listed.insert(place, storage);
}

Tensor custom_function(std::vector<Tensor> inputs, const std::function<Tensor()>& forward,
                       Backward backward) {
  if (!forward || !backward) refuse("custom_function needs both a forward and a backward function");
  Tensor result;
  {
    const NoGrad no_grad;
    result = forward().detach();
  }
  record(result, std::move(inputs), std::move(backward));
  if (Node* const node = state_of(result).node.get()) {
    node->is_custom = true;
    for (const Tensor& input : node->inputs) save(*node, input);
    save(*node, result.detach());
  }
  return result;
}

bool Tensor::requires_grad() const { return state_of(*this).requires_grad; }

const Tensor& Tensor::set_requires_grad(bool value) const {
  TensorState& state = state_of(*this);
  if (follows_cast(*this) && (!value || state.dtype == DType::Float32)) {
    if (value) {
      static std::once_flag warned;
      std::call_once(warned, tutti::detail::log, LogLevel::Warning,
                     "set_requires_grad() makes a leaf of the result of a cast, so no gradient "
                     "passes through it. Leave the call out, or detach() first.");
    }
    state.node = nullptr;
    state.requires_grad = value;
  }
  state.follows_whole = false;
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
  Tensor copy = state.store->gather(state.index, state.store->gradient_slice(state.index));
  state_of(copy).storage->is_read_only = true;
  return copy;
}

void Tensor::zero_grad() const { state_of(*this).has_grad = false; }

int Tensor::register_hook(std::function<Tensor(const Tensor&)> hook) const {
  TensorState& state = state_of(*this);
  if (!hook) refuse("the hook is an empty function");
  if (!state.requires_grad) refuse("{} has no gradient for a hook to see", to_string(*this));
  if (replay_start() != 0) return -1;  // The first run has registered it.
  state.hooks[state.next_hook] = std::move(hook);
  return state.next_hook++;
}

void Tensor::remove_hook(int key) const { state_of(*this).hooks.erase(key); }

}  // namespace tutti::nn
