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

void apply_schedule(OptimizerState& state) {
  for (ParameterGroup& group : state.groups) {
    const double lr = state.schedule(group.base_lr, state.schedule_step);
    if (!std::isfinite(lr) || lr < 0) {
      refuse("the schedule gives the learning rate {} at step {}", lr, state.schedule_step);
    }
    group.lr = lr;
  }
}

}  // namespace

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
  // An earlier schedule has scaled the rates, but not their base.
  if (!std::exchange(optimizer_->schedule, std::move(schedule))) {
    for (ParameterGroup& group : optimizer_->groups) group.base_lr = group.lr;
  }
  optimizer_->schedule_step = 0;
  apply_schedule(*optimizer_);
}

void Scheduler::step() {
  ++optimizer_->schedule_step;
  apply_schedule(*optimizer_);
}

void Scheduler::set_base_lr(double lr) {
  if (!std::isfinite(lr) || lr < 0) refuse("the learning rate cannot be {}", lr);
  for (ParameterGroup& group : optimizer_->groups) group.base_lr = lr;
  apply_schedule(*optimizer_);
}

std::int64_t Scheduler::step_count() const { return optimizer_->schedule_step; }

}  // namespace tutti::nn
