// The state of optimizers and schedulers, as whole named tensors.
#include <unordered_map>

#include <tutti/nn/ops.h>

#include "nn/modules/module_state.h"
#include "nn/optim/optimizer_state.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

/// `find` gives the number anew each time, since adding a group moves the others.
template <class Find>
StateEntry number_entry(const std::string& name, Find find) {
  using Number = std::remove_reference_t<decltype(find())>;
  return {name,
          dtype_of<Number>,
          {},
          [=] { return tensor(ConstView(&find(), 1), {}); },
          [=](const Tensor& value) {
            check_entry_shape(name, {}, value);
            find() = value.item<Number>();
          }};
}

Tensor read_moment(OptimizerState& state, Slot& slot, std::size_t which) {
  const TensorState& parameter = state_of(slot.parameter);
  if (parameter.store != nullptr) parameter.store->check_intact();
  if (slot.moments.empty()) return zeros(parameter.shape);
  state.prepare_moments(slot);
  const Tensor& moment = slot.moments[which];
  return (is_sharded(parameter) ? parameter.store->gather(parameter.index, moment)
                                : moment.reshape(parameter.shape))
      .to(Device::cpu());
}

void write_moment(OptimizerState& state, Slot& slot, std::size_t which, const Tensor& value) {
  const NoGrad no_grad;
  const Tensor whole = dense(value, DType::Float32, value.device());
  // A frozen parameter that never took a step would else get state that it never uses.
  if (slot.moments.empty() && !slot.parameter.requires_grad() && sum(abs(whole)).item() == 0)
    return;
  state.prepare_moments(slot);
  copy_into(slot.moments[which], flat_view(whole, slot.slice.first, slot.slice.count));
}

std::function<std::string(const Tensor&)> names_in(const Module& model) {
  std::unordered_map<const TensorState*, std::string> names;
  for (const auto& [name, tensor] : model.named_parameters()) names[Access::state(tensor)] = name;
  return [names = std::move(names)](const Tensor& parameter) {
    const auto found = names.find(Access::state(parameter));
    if (found == names.end()) {
      refuse(
          "the optimizer's parameter {} is not the model's, so its state has no name. Pass a "
          "module that holds all of them.",
          to_string(parameter));
    }
    return found->second;
  };
}

void after_writing(StateEntry& entry, std::function<void()> action) {
  entry.write = [write = std::move(entry.write), action = std::move(action)](const Tensor& value) {
    write(value);
    action();
  };
}

}  // namespace

std::vector<StateEntry> detail::optimizer_entries(
    OptimizerState& state, const std::function<std::string(const Tensor&)>& name_of) {
  std::vector<StateEntry> entries;
  entries.reserve(state.groups.size() + 3 * state.slots.size());
  for (std::size_t g = 0; g < state.groups.size(); ++g) {
    entries.push_back(number_entry(fmt::format("param_groups/{}/lr", g),
                                   [&state, g]() -> double& { return state.groups[g].lr; }));
  }
  for (std::size_t s = 0; s < state.slots.size(); ++s) {
    const Slot& slot = state.slots[s];
    const std::string prefix = name_of(slot.parameter) + '/';
    entries.push_back(number_entry(prefix + "step",
                                   [&state, s]() -> std::int64_t& { return state.slots[s].step; }));
    const std::vector<std::string>& moment_names = state.groups[slot.group].moment_names;
    for (std::size_t which = 0; which < moment_names.size(); ++which) {
      const std::string name = prefix + moment_names[which];
      entries.push_back({name, DType::Float32, slot.parameter.shape(),
                         [&state, s, which] { return read_moment(state, state.slots[s], which); },
                         [&state, s, which, name](const Tensor& value) {
                           check_entry_shape(name, state.slots[s].parameter.shape(), value);
                           write_moment(state, state.slots[s], which, value);
                         }});
    }
  }
  return entries;
}

std::vector<StateEntry> detail::scheduler_entries(OptimizerState& state) {
  std::vector entries = {
      number_entry("step", [&state]() -> std::int64_t& { return state.schedule_step; })};
  for (std::size_t g = 0; g < state.groups.size(); ++g) {
    entries.push_back(number_entry(fmt::format("param_groups/{}/base_lr", g),
                                   [&state, g]() -> double& { return state.groups[g].base_lr; }));
  }
  return entries;
}

std::map<std::string, std::string> detail::optimizer_settings(const OptimizerState& state,
                                                              const Module& model) {
  std::map<std::string, std::string> settings;
  for (std::size_t g = 0; g < state.groups.size(); ++g) {
    for (const auto& [name, value] : state.groups[g].options) {
      if (name != "lr") settings[fmt::format("param_groups/{}/{}", g, name)] = value;
    }
  }
  const auto name_of = names_in(model);
  for (const Slot& slot : state.slots) {
    settings[name_of(slot.parameter) + "/group"] = std::to_string(slot.group);
  }
  return settings;
}

std::vector<StateEntry> Optimizer::state(const Module& model) const {
  OptimizerState& state = *Access::state(*this);
  std::vector<StateEntry> entries = optimizer_entries(state, names_in(model));
  for (std::size_t g = 0; g < state.groups.size(); ++g) {
    after_writing(entries[g], [&state, g] { state.groups[g].has_loaded_lr = true; });
  }
  return entries;
}

std::vector<StateEntry> Scheduler::state() const {
  OptimizerState& state = Access::state(*this);
  std::vector<StateEntry> entries = scheduler_entries(state);
  for (StateEntry& entry : entries) after_writing(entry, [&state] { state.resume_schedule(); });
  return entries;
}

}  // namespace tutti::nn
