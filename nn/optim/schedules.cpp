#include <cmath>
#include <numbers>
#include <utility>

#include "nn/optim/optimizer_state.h"

namespace tutti::nn {

using namespace detail;

namespace {

void check_steps(const char* schedule, std::int64_t steps, std::int64_t least) {
  if (steps < least) refuse("{} takes {} or more steps, not {}", schedule, least, steps);
}

/// Moves to `step` of `schedule`. A rate that is refused changes nothing.
template <class BaseOf>
void apply_schedule(OptimizerState& state, const Schedule& schedule, std::int64_t step,
                    BaseOf base_of) {
  std::vector<double> rates;
  rates.reserve(state.groups.size());
  for (const ParameterGroup& group : state.groups) {
    rates.push_back(scheduled_lr(schedule, std::invoke(base_of, group), step));
  }
  for (std::size_t g = 0; g < rates.size(); ++g) {
    state.groups[g].base_lr = std::invoke(base_of, state.groups[g]);
    state.groups[g].lr = rates[g];
  }
  state.schedule_step = step;
  state.forget_loaded_rates();
}

}  // namespace

double detail::scheduled_lr(const Schedule& schedule, double base_lr, std::int64_t step) {
  const double lr = schedule(base_lr, step);
  if (!std::isfinite(lr) || lr < 0) {
    refuse("the schedule gives the learning rate {} at step {}", lr, step);
  }
  return lr;
}

void OptimizerState::resume_schedule() {
  for (ParameterGroup& group : groups) {
    if (!group.has_loaded_lr) group.lr = scheduled_lr(schedule, group.base_lr, schedule_step);
  }
}

void OptimizerState::forget_loaded_rates() {
  for (ParameterGroup& group : groups) group.has_loaded_lr = false;
}

OptimizerState& Access::state(const Scheduler& scheduler) {
  if (!scheduler.optimizer_) fail(ErrorKind::InvalidState, "the scheduler was moved from");
  return *scheduler.optimizer_;
}

Schedule constant_schedule() {
  return [](double base_lr, std::int64_t) { return base_lr; };
}

Schedule step_schedule(std::int64_t step_size, double gamma) {
  check_steps("step_schedule", step_size, 1);
  return [=](double base_lr, std::int64_t step) {
    const std::int64_t drops = step / step_size;
    return base_lr * std::pow(gamma, drops);
  };
}

Schedule cosine_schedule(std::int64_t steps, double min_lr) {
  check_steps("cosine_schedule", steps, 1);
  return [=](double base_lr, std::int64_t step) {
    return min_lr + (base_lr - min_lr) * (1 + std::cos(std::numbers::pi * step / steps)) / 2;
  };
}

Schedule warmup_schedule(std::int64_t steps, Schedule after) {
  check_steps("warmup_schedule", steps, 0);
  if (!after) refuse("the schedule after the warm-up is an empty function");
  return [steps, after = std::move(after)](double base_lr, std::int64_t step) {
    return step < steps ? base_lr * (step + 1) / steps : after(base_lr, step - steps);
  };
}

Scheduler::Scheduler(Optimizer& optimizer, Schedule schedule)
    : optimizer_(Access::state(optimizer)) {
  if (!schedule) refuse("the schedule is an empty function");
  OptimizerState& state = *optimizer_;
  const std::int64_t last_step = state.schedule_step;
  // An earlier schedule has scaled the rates, but not their base.
  apply_schedule(state, schedule, 0,
                 state.schedule ? &ParameterGroup::base_lr : &ParameterGroup::lr);
  if (std::exchange(state.schedule, std::move(schedule))) state.replaced_at.push_back(last_step);
  number_ = state.replaced_at.size();
}

void Scheduler::step() {
  OptimizerState& state = Access::state(*this);
  if (number_ < state.replaced_at.size()) {
    fail(
        ErrorKind::InvalidState,
        "this scheduler was replaced by a later one on the same optimizer. To chain two schedules, "
        "give one scheduler the function second(first(base_lr, step), step).");
  }
  apply_schedule(state, state.schedule, state.schedule_step + 1, &ParameterGroup::base_lr);
}

void Scheduler::set_base_lr(double lr) {
  if (!std::isfinite(lr) || lr < 0) refuse("the learning rate cannot be {}", lr);
  OptimizerState& state = Access::state(*this);
  apply_schedule(state, state.schedule, state.schedule_step,
                 [lr](const ParameterGroup&) { return lr; });
}

std::int64_t Scheduler::step_count() const {
  const OptimizerState& state = Access::state(*this);
  return number_ < state.replaced_at.size() ? state.replaced_at[number_] : state.schedule_step;
}

}  // namespace tutti::nn
