#include "nn/parallel/step.h"

#include "core/base/fail.h"

namespace tutti::nn::detail {

using tutti::detail::fail;

void Step::check_idle() const {
  check_intact();
  if (in_pass_) {
    fail(ErrorKind::InvalidState, "backward cannot run inside another backward of the same model");
  }
}

void Step::plan_pass(bool may_start_early) {
  pass_syncs_ = pauses_ == 0;
  may_start_early_ = may_start_early;
}

void Step::finish() {
  has_local_gradients_ = false;
  buffers_due_ = true;
}

void Step::check_exchanged() const {
  if (!has_local_gradients_) return;
  fail(ErrorKind::InvalidState,
       "the gradients have not been averaged over the ranks. Make the step's last backward pass "
       "outside no_sync().");
}

void Step::all_or_broken(const char* consequence, const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    damage_ = fmt::format("{}: {}", consequence, tutti::detail::cause_of(error));
    throw;
  }
}

void Step::check_intact() const {
  if (damage_.empty()) return;
  fail(ErrorKind::InvalidState,
       "the model can be neither trained nor saved, because {}\nRestart the program from the last "
       "checkpoint.",
       damage_);
}

}  // namespace tutti::nn::detail
