// Training on uneven inputs. Inside a join, a rank gives notice before each collective, so that
// those that have left the loop know what to mirror.
#include <array>

#include <tutti/random.h>

#include "nn/optim/optimizer_state.h"
#include "nn/parallel/bucketed.h"

namespace tutti::nn::detail {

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

void BucketedReplica::join(Optimizer& optimizer, const std::function<void()>& loop) {
  if (joining_) fail(ErrorKind::InvalidState, "join cannot run inside another join");
  if (group().size() == 1) return loop();
  last_to_step_ = 0;
  joining_ = true;
  try {
    loop();
  } catch (const std::exception& error) {
    joining_ = false;
    group().abort("the loop of a join failed: " + tutti::detail::cause_of(error));
    throw;
  }
  joining_ = false;

  for (Notice notice; (notice = give_notice(Activity::None)).activity != Activity::None;) {
    if (notice.activity == Activity::ShareBuffers) broadcast_buffers(notice.lowest_rank);
    if (notice.activity == Activity::ShareGradients) reducer_->stand_in();
  }
  share_outcome(optimizer, last_to_step_);
  reset_step();
}

void BucketedReplica::share_outcome(Optimizer& optimizer, int source) {
  OptimizerState& state = *Access::state(optimizer);
  const bool is_source = group().rank() == source;
  for (const std::vector<StateEntry>& entries :
       {module().state(), scheduler_entries(state),
        optimizer_entries(state, [](const Tensor& parameter) { return to_string(parameter); })}) {
    for (const StateEntry& entry : entries) {
      const Tensor value = is_source ? entry.read() : empty(entry.shape, entry.dtype);
      group().broadcast(value, source, call());
      if (!is_source) entry.write(value);
    }
  }
  set_random_state(group().all_gather_strings(is_source ? random_state() : "", call())[source]);
}

}  // namespace tutti::nn::detail
