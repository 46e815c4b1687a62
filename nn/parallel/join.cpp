// Training on uneven inputs. Inside a join, a rank gives notice before each collective, so that
// those that have left the loop know what to mirror.
#include <array>
#include <unordered_set>

#include <tutti/random.h>

#include "nn/optim/optimizer_state.h"
#include "nn/parallel/bucketed.h"

namespace tutti::nn::detail {
namespace {

/// An optimizer that the join does not know of would be left with different state on each rank.
void check_all_held(const std::vector<NamedTensor>& parameters, const Optimizers& optimizers) {
  std::unordered_set<const TensorState*> held;
  for (Optimizer& optimizer : optimizers) {
    for (const Slot& slot : Access::state(optimizer)->slots) held.insert(&state_of(slot.parameter));
  }
  for (const auto& [name, tensor] : parameters) {
    if (!tensor.requires_grad() || held.contains(&state_of(tensor))) continue;
    refuse(
        "join was given no optimizer for \"{}\". Pass all of the model's optimizers, or freeze it.",
        name);
  }
}

}  // namespace

BucketedReplica::Notice BucketedReplica::give_notice(Activity mine) {
  const int last_rank = group().size() - 1;
  std::array<int, 3> largest = {};
  if (mine != Activity::None) {
    largest = {static_cast<int>(mine), last_rank - group().rank(), group().rank()};
  }
  group().all_reduce(largest, Op::Max, call());
  const Notice notice{static_cast<Activity>(largest[0]), last_rank - largest[1], largest[2]};
  if (notice.activity == Activity::ShareGradients) last_to_step_ = notice.highest_rank;
  return notice;
}

int BucketedReplica::buffer_source() {
  return joining_ ? give_notice(Activity::ShareBuffers).lowest_rank : 0;
}

void BucketedReplica::announce_pass_weights() {
  if (joining_) give_notice(Activity::SharePassWeights);
}

void BucketedReplica::join(const Optimizers& optimizers, const std::function<void()>& loop) {
  if (joining_) fail(ErrorKind::InvalidState, "join cannot run inside another join");
  check_all_held(layout_.parameters(), optimizers);
  if (group().size() == 1) return loop();
  last_to_step_ = 0;
  joining_ = true;
  try {
    loop();
  } catch (...) {
    joining_ = false;
    group().abort("the loop of a join failed: " + tutti::detail::current_cause());
    throw;
  }
  joining_ = false;

  for (Notice notice; (notice = give_notice(Activity::None)).activity != Activity::None;) {
    if (notice.activity == Activity::ShareBuffers) broadcast_buffers(notice.lowest_rank, call());
    if (notice.activity == Activity::ShareGradients) reducer_->stand_in();
    if (notice.activity == Activity::SharePassWeights) pass_weights().stand_in(group(), call());
  }
  share_outcome(optimizers, last_to_step_);
  reset_step();
}

void BucketedReplica::share_outcome(const Optimizers& optimizers, int source) {
  const bool is_source = group().rank() == source;
  const auto share = [&](const std::vector<StateEntry>& entries) {
    for (const StateEntry& entry : entries) {
      const Tensor value = is_source ? entry.read() : empty(entry.shape, entry.dtype);
      group().broadcast(memory_of(value), source, call());
      if (!is_source) entry.write(value);
    }
  };
  share(module().state());
  for (Optimizer& optimizer : optimizers) {
    OptimizerState& state = *Access::state(optimizer);
    share(scheduler_entries(state));
    share(optimizer_entries(state, [](const Tensor& parameter) { return to_string(parameter); }));
  }
  set_random_state(group().all_gather_strings(is_source ? random_state() : "", call())[source]);
}

}  // namespace tutti::nn::detail
