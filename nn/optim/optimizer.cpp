// What all optimizers share: groups, state and the step.
#include <algorithm>
#include <cmath>
#include <unordered_set>
#include <utility>

#include <tutti/random.h>

#include "core/trace/span.h"
#include "nn/optim/optimizer_state.h"
#include "nn/tensor/kernel_batch.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

void check_lr(double lr) {
  if (!std::isfinite(lr) || lr < 0) refuse("a learning rate is 0 or more, not {}", lr);
}

ParameterGroup& group_at(OptimizerState& state, std::size_t group) {
  if (group >= state.groups.size()) {
    refuse("there is no parameter group {}: the optimizer has {}", group, state.groups.size());
  }
  return state.groups[group];
}

/// "AdamW(lr 0.001, beta1 0.9, ...)". The rate is rounded as the kernels round it, since the last
/// bit of a schedule's cosine may depend on the host.
std::string describe_rule(const ParameterGroup& group) {
  std::string text =
      fmt::format("{}(lr {}", group.options.at("kind"), static_cast<float>(group.lr));
  for (const auto& [name, value] : group.options) {
    if (name != "kind" && name != "lr") text.append(", ").append(name).append(" ").append(value);
  }
  return text + ')';
}

/// Any rank may change a rate alone, so this is due at every step.
void require_same_options(const OptimizerState& state) {
  std::vector<std::string> of_groups(state.groups.size());
  ShardedRules rules;
  for (const Slot& slot : state.slots) {
    const TensorState& parameter = state_of(slot.parameter);
    if (!parameter.has_grad || !is_sharded(parameter)) continue;
    std::string& rule = of_groups[slot.group];
    if (rule.empty()) rule = describe_rule(state.groups[slot.group]);
    rules.add(parameter, rule);
  }
  rules.require_same_on_all();
}

}  // namespace

void ShardedRules::add(const TensorState& parameter, std::string_view rule) {
  const auto known = std::ranges::find_if(
      by_store_, [&](const auto& entry) { return entry.first == parameter.store; });
  auto& [store, rules] = known != by_store_.end() ? *known : by_store_.emplace_back();
  store = parameter.store;
  rules.resize(std::max(rules.size(), parameter.index + 1));
  rules[parameter.index] = rule;
}

void ShardedRules::require_same_on_all() const {
  for (const auto& [store, rules] : by_store_) store->require_same_rules(rules);
}

const std::shared_ptr<OptimizerState>& Access::state(const Optimizer& optimizer) {
  if (optimizer.state_ == nullptr) fail(ErrorKind::InvalidState, "the optimizer was moved from");
  return optimizer.state_;
}

Slice detail::local_slice(const Tensor& parameter) {
  const TensorState& state = state_of(parameter);
  return state.store != nullptr ? state.store->slice(state.index) : Slice{0, state.numel};
}

void OptimizerState::add_group(const std::vector<Tensor>& parameters, ParameterGroup group) {
  check_lr(group.lr);
  std::unordered_set<const TensorState*> seen;
  for (const Slot& slot : slots) seen.insert(Access::state(slot.parameter));
  for (const Tensor& parameter : parameters) {
    check_floats(parameter);
    if (state_of(parameter).node != nullptr || !parameter.is_contiguous()) {
      refuse(
          "cannot optimize {}, which is strided or the result of an operation. Use "
          "detach().clone().",
          to_string(parameter));
    }
    if (!seen.insert(Access::state(parameter)).second) {
      refuse("the parameter {} is given to the optimizer twice", to_string(parameter));
    }
  }
  group.base_lr = group.lr;
  if (schedule) group.lr = scheduled_lr(schedule, group.base_lr, schedule_step);
  for (const Tensor& parameter : parameters) slots.push_back({parameter, groups.size()});
  groups.push_back(std::move(group));
}

void OptimizerState::prepare_moments(Slot& slot) const {
  const Slice wanted = local_slice(slot.parameter);
  const Device device = slot.parameter.device();
  if (slot.moments.empty()) slot.slice = wanted;
  while (slot.moments.size() < groups[slot.group].moment_names.size()) {
    slot.moments.push_back(zeros({wanted.count}, DType::Float32, device));
  }
  if (slot.slice != wanted) {
    if (slot.slice.count != slot.parameter.numel()) {
      fail(ErrorKind::InvalidState,
           "the optimizer's state is sharded for a wrapper that is gone. Make a new optimizer, and "
           "carry the state over in a checkpoint.");
    }
    for (Tensor& moment : slot.moments)
      moment = flat_view(moment, wanted.first, wanted.count).clone();
    slot.slice = wanted;
  }
  for (Tensor& moment : slot.moments) moment = moment.to(device);
}

Optimizer::Optimizer() : state_(std::make_shared<OptimizerState>()) {}
Optimizer::~Optimizer() = default;

void Optimizer::step() {
  const tutti::detail::TraceSpan span("optimizer");
  OptimizerState& state = *Access::state(*this);
  // In the order of the parameters, which is the same on all ranks. Null stands for no store.
  std::vector<ParameterStore*> stores;
  for (Slot& slot : state.slots) {
    const TensorState& parameter = state_of(slot.parameter);
    if (std::ranges::count(stores, parameter.store) == 0) {
      if (parameter.store != nullptr) parameter.store->check_exchanged();
      stores.push_back(parameter.store);
    }
    if (parameter.has_grad) state.prepare_moments(slot);
  }
  require_same_options(state);
  state.forget_loaded_rates();

  for (ParameterStore* store : stores) {
    std::vector<ParameterUpdate> updates;
    for (Slot& slot : state.slots) {
      const TensorState& parameter = state_of(slot.parameter);
      if (parameter.store != store || !parameter.has_grad) continue;
      ++slot.step;
      ++parameter.storage->version;
      const ParameterGroup& group = state.groups[slot.group];
      updates.push_back(group.rule(slot, group.lr));
    }
    if (store != nullptr) {
      store->update(updates);
      continue;
    }
    KernelBatch batch;
    for (const auto& [parameter, apply] : updates) {
      apply(batch, {0, parameter.numel()}, data_of(parameter), data_of(parameter.grad()));
    }
    batch.run();
  }
  next_random_step();
}

void Optimizer::zero_grad() {
  for (const Slot& slot : Access::state(*this)->slots) slot.parameter.zero_grad();
}

std::size_t Optimizer::group_count() const { return Access::state(*this)->groups.size(); }
double Optimizer::lr(std::size_t group) const { return group_at(*Access::state(*this), group).lr; }

void Optimizer::set_lr(double lr, std::size_t group) {
  check_lr(lr);
  ParameterGroup& chosen = group_at(*Access::state(*this), group);
  chosen.lr = lr;
  chosen.has_loaded_lr = false;
}

}  // namespace tutti::nn
