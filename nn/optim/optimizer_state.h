// What lies behind an Optimizer and its Scheduler.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <tutti/nn/optim.h>

#include "nn/tensor/parameter_store.h"
#include "nn/tensor/state.h"

namespace tutti::nn::detail {

/// What an optimizer keeps for one parameter.
struct Slot {
  Tensor parameter;
  std::size_t group = 0;
  std::int64_t step = 0;
  /// The part of the parameter that `moments` are for. They are made when first needed.
  Slice slice = {};
  std::vector<Tensor> moments = {};
};

/// Gives the update for a step whose number `slot.step` already is.
using Rule = std::function<ParameterUpdate(const Slot& slot, double lr)>;

struct ParameterGroup {
  double lr = 0;
  /// The rate from which a schedule starts.
  double base_lr = 0;
  /// As the program gave them, with "lr" and the optimizer's "kind".
  std::map<std::string, std::string> options = {};
  std::vector<std::string> moment_names = {};
  Rule rule = {};
  /// Whether `lr` was loaded, and not used since. It may have come from `set_lr`, so it wins over
  /// what a loaded schedule gives.
  bool has_loaded_lr = false;
};

struct OptimizerState {
  std::vector<ParameterGroup> groups;
  std::vector<Slot> slots;
  Schedule schedule;
  std::int64_t schedule_step = 0;
  /// The step at which each earlier scheduler was replaced.
  std::vector<std::int64_t> replaced_at;

  void add_group(const std::vector<Tensor>& parameters, ParameterGroup group);
  /// Makes the slot's moments, or fits them to where its parameter now is.
  void prepare_moments(Slot& slot) const;
  /// Sets the rates from the schedule's place, except where `has_loaded_lr`.
  void resume_schedule();
  void forget_loaded_rates();
};

/// How this rank is about to change sharded parameters, or their gradients. Ranks that differ in
/// that would each treat their own slice in their own way, and the replicas would still be equal.
class ShardedRules {
 public:
  /// `rule` must outlive this.
  void add(const TensorState& parameter, std::string_view rule);
  /// Collective for each model that has a rule.
  void require_same_on_all() const;

 private:
  /// In the order of the parameters, which is the same on all ranks.
  std::vector<std::pair<ParameterStore*, std::vector<std::string_view>>> by_store_;
};

/// Refuses a result that is no learning rate.
double scheduled_lr(const Schedule& schedule, double base_lr, std::int64_t step);

/// The part of `parameter` whose averaged gradient this rank has.
Slice local_slice(const Tensor& parameter);

// Writing to these entries sets their own value and nothing else.

/// The groups' rates come first.
std::vector<StateEntry> optimizer_entries(
    OptimizerState& state, const std::function<std::string(const Tensor& parameter)>& name_of);
/// The step comes first.
std::vector<StateEntry> scheduler_entries(OptimizerState& state);

/// What a checkpoint records beside the state: "param_groups/G/OPTION" and "PARAMETER/group".
std::map<std::string, std::string> optimizer_settings(const OptimizerState& state,
                                                      const Module& model);

}  // namespace tutti::nn::detail
