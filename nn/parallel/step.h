#pragma once

#include <functional>
#include <string>
#include <utility>

namespace tutti::nn::detail {

/// Where a model stands in a training step, and what may not be done there. A step is any number of
/// backward passes under `no_sync`, one that exchanges the gradients, and the optimizer's update.
///
/// It makes no collective call and has no lock: one thread trains a model at a time.
class Step {
 public:
  void pause_sync(bool paused) { pauses_ += paused ? 1 : -1; }

  /// Throws unless a backward pass may begin.
  void check_idle() const;
  /// Decides whether the coming pass exchanges, and whether it may start doing so before it ends.
  void plan_pass(bool may_start_early);
  void begin_pass() { in_pass_ = has_local_gradients_ = true; }
  void end_pass() { in_pass_ = false; }
  /// The gradients have been exchanged, or dropped.
  void finish();

  bool pass_syncs() const { return pass_syncs_; }
  bool pass_starts_early() const { return pass_syncs_ && may_start_early_; }
  /// Whether gradients hold contributions that no other rank has seen.
  bool has_local_gradients() const { return has_local_gradients_; }
  void check_exchanged() const;
  /// True once in each step: buffers are broadcast before its first forward pass.
  bool take_buffers_due() { return std::exchange(buffers_due_, false); }

  /// From now on the model refuses all use, with `reason`.
  void mark_broken(std::string reason) { damage_ = std::move(reason); }
  /// Runs `action`. If it throws, the model is broken, with `consequence` as the reason.
  void all_or_broken(const char* consequence, const std::function<void()>& action);
  void check_intact() const;

 private:
  int pauses_ = 0;
  bool in_pass_ = false;
  bool pass_syncs_ = false;
  bool may_start_early_ = false;
  bool has_local_gradients_ = false;
  bool buffers_due_ = true;
  std::string damage_;
};

}  // namespace tutti::nn::detail
