// What lies behind an Optimizer and its Scheduler.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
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
  std::vector<std::string> moment_names = {};
  Rule rule = {};
};

struct OptimizerState {
  std::vector<ParameterGroup> groups;
  std::vector<Slot> slots;
  Schedule schedule;
  std::int64_t schedule_step = 0;

  void add_group(const std::vector<Tensor>& parameters, ParameterGroup group);
  /// Makes the slot's moments, or fits them to where its parameter now is.
  void prepare_moments(Slot& slot) const;
};

/// The part of `parameter` whose averaged gradient this rank has.
Slice local_slice(const Tensor& parameter);

std::vector<StateEntry> optimizer_entries(
    OptimizerState& state, const std::function<std::string(const Tensor& parameter)>& name_of);
std::vector<StateEntry> scheduler_entries(OptimizerState& state);

}  // namespace tutti::nn::detail
