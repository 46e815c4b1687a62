#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/device/device.h"
#include "core/trace/span.h"
#include "nn/modules/module_state.h"
#include "nn/tensor/launch.h"
#include "nn/tensor/parameter_store.h"

namespace tutti::nn {

using namespace detail;

namespace {

enum Kinds { kParameters = 1, kBuffers = 2 };

void collect(const Module& module, const std::string& prefix, int kinds,
             std::vector<NamedTensor>& found) {
  const ModuleState& state = Access::state(module);
  const auto add = [&](const std::deque<NamedTensor>& own) {
    for (const auto& [name, tensor] : own) {
      if (tensor.defined()) found.push_back({join_names(prefix, name), tensor});
    }
  };
  if ((kinds & kParameters) != 0) add(state.parameters);
  if ((kinds & kBuffers) != 0) add(state.buffers);
  for (const auto& [name, child] : state.children) {
    collect(*child, join_names(prefix, name), kinds, found);
  }
}

std::vector<NamedTensor> collect_once(const Module& module, int kinds) {
  std::vector<NamedTensor> found;
  collect(module, "", kinds, found);
  std::unordered_set<const TensorState*> seen;
  std::erase_if(found, [&](const NamedTensor& one) {
    return !seen.insert(Access::state(one.tensor)).second;
  });
  return found;
}

void check_new_name(const ModuleState& state, const std::string& name) {
  if (name.empty() || name.find('.') != std::string::npos) {
    refuse("\"{}\" cannot name a part of a module: use a word without dots", name);
  }
  if (std::ranges::count(state.parameters, name, &NamedTensor::name) +
          std::ranges::count(state.buffers, name, &NamedTensor::name) +
          std::ranges::count(state.children, name, &ModuleState::Child::name) >
      0) {
    refuse("the module already has a part named \"{}\"", name);
  }
}

/// `value` as a leaf with a storage of its own, which can then be moved as a whole.
Tensor as_leaf(const Tensor& value) {
  if (!value.defined()) return value;
  const TensorState& state = state_of(value);
  if (state.node == nullptr && fills_storage(value) && !state.storage->is_read_only) return value;
  return value.detach().clone();
}

void move_to(const Tensor& tensor, Device device) {
  TensorState& state = state_of(tensor);
  if (state.storage->fill) {
    state.storage->device = device;
    return;
  }
  const Tensor moved = dense(tensor, state.dtype, device);
  state.storage = state_of(moved).storage;
  state.strides = state_of(moved).strides;
  state.offset = state_of(moved).offset;
  state.grad = state.has_grad ? state.grad.to(device) : Tensor();
}

}  // namespace

ModuleState& Access::state(const Module& module) { return *module.state_; }

std::string detail::join_names(const std::string& prefix, const std::string& name) {
  return prefix.empty() || name.empty() ? prefix + name : prefix + '.' + name;
}

std::vector<NamedTensor> detail::state_tensors(const Module& module) {
  std::vector<NamedTensor> found;
  collect(module, "", kParameters | kBuffers, found);
  return found;
}

void detail::check_entry_shape(const std::string& name, const Shape& shape, const Tensor& value) {
  if (value.shape() != shape) {
    refuse("{} has the shape {}, and cannot take {}", name, shape_text(shape), to_string(value));
  }
}

Module::Module() : state_(std::make_unique<ModuleState>()) {}
Module::~Module() = default;

Tensor Module::operator()(const Tensor& input) {
  return call([&] { return forward(input); });
}

Tensor Module::call(const std::function<Tensor()>& body) {
  const tutti::detail::TraceSpan span("forward");
  if (!state_->around_forward || state_->is_inside) return body();
  state_->is_inside = true;
  const std::unique_ptr<bool, void (*)(bool*)> leave(&state_->is_inside,
                                                     [](bool* inside) { *inside = false; });
  return state_->around_forward(body);
}

Tensor Module::forward(const Tensor& /*input*/) {
  fail(ErrorKind::InvalidState,
       "this module does not override forward(const Tensor&). Do so, or use call().");
}

std::vector<NamedTensor> Module::named_parameters() const {
  return collect_once(*this, kParameters);
}

std::vector<NamedTensor> Module::named_buffers() const { return collect_once(*this, kBuffers); }

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> tensors;
  for (NamedTensor& named : named_parameters()) tensors.push_back(std::move(named.tensor));
  return tensors;
}

std::vector<StateEntry> Module::state() const {
  std::vector<StateEntry> entries;
  for (const NamedTensor& named : state_tensors(*this)) {
    const Tensor& tensor = named.tensor;
    const auto read = [tensor] { return dense(read_whole(tensor), tensor.dtype(), Device::cpu()); };
    const auto write = [tensor, name = named.name](const Tensor& value) {
      check_entry_shape(name, tensor.shape(), value);
      write_whole(tensor, value);
    };
    entries.push_back({named.name, tensor.dtype(), tensor.shape(), read, write});
  }
  return entries;
}

void Module::for_each_module(const std::function<void(const std::string&, Module&)>& visit) {
  visit("", *this);
  for (const ModuleState::Child& child : state_->children) {
    child.module->for_each_module([&](const std::string& name, Module& module) {
      visit(join_names(child.name, name), module);
    });
  }
}

void Module::train(bool training) {
  state_->training = training;
  for (const ModuleState::Child& child : state_->children) child.module->train(training);
}

bool Module::is_training() const { return state_->training; }

void Module::to(Device device) {
  tutti::detail::require_device(device);
  const std::vector<NamedTensor> tensors = collect_once(*this, kParameters | kBuffers);
  for (const auto& [name, tensor] : tensors) {
    if (tensor.device() != device && state_of(tensor).store != nullptr) {
      fail(ErrorKind::InvalidState, "cannot move {} to {}: move a model before wrapping it", name,
           to_string(device));
    }
  }
  for (const NamedTensor& named : tensors) {
    if (named.tensor.device() != device) move_to(named.tensor, device);
  }
}

void Module::set_requires_grad(bool value) {
  for (const Tensor& parameter : parameters()) parameter.set_requires_grad(value);
}

void Module::zero_grad() {
  for (const Tensor& parameter : parameters()) parameter.zero_grad();
}

Tensor& Module::register_parameter(std::string name, Tensor value) {
  check_new_name(*state_, name);
  value = as_leaf(value);
  if (value.defined()) value.set_requires_grad();
  return state_->parameters.emplace_back(NamedTensor{std::move(name), std::move(value)}).tensor;
}

Tensor& Module::register_buffer(std::string name, Tensor value) {
  check_new_name(*state_, name);
  return state_->buffers.emplace_back(NamedTensor{std::move(name), as_leaf(value)}).tensor;
}

void Module::add_child(std::string name, std::shared_ptr<Module> module) {
  if (module == nullptr) refuse("the module \"{}\" is a null pointer", name);
  if (!name.empty()) check_new_name(*state_, name);
  module->for_each_module([&](const std::string&, const Module& inner) {
    if (&inner == this) refuse("the module \"{}\" cannot be a part of itself", name);
  });
  state_->children.push_back({std::move(name), std::move(module)});
}

}  // namespace tutti::nn
