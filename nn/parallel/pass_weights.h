#pragma once

#include <optional>
#include <vector>

#include <tutti/comm.h>

namespace tutti::nn::detail {

/// The weights that the passes of a step have stated. Each pass multiplies its gradient by its
/// weight, and the exchange takes the mean over the ranks as ever. What is left is one factor: the
/// number of ranks, over the sum of all weights.
///
/// It has no lock.
class PassWeights {
 public:
  /// `ranks` counts the virtual ones, if there are any.
  explicit PassWeights(int ranks) : by_rank_(ranks) {}

  /// Sets the weight of the next pass, or clears it. Returns the weight that was still waiting.
  std::optional<double> offer(std::optional<double> weight);

  struct Pass {
    int rank;
    bool begins_step;
    /// Whether any parameter has a gradient from before.
    bool finds_gradients;
    /// Whether another virtual rank of this process has finished its part of the step.
    bool follows_a_turn;
  };
  /// Throws if the pass does not fit the step.
  void begin_pass(const Pass& pass);
  void end_pass(bool leaves_gradients) { left_gradients_ = leaves_gradients; }

  /// That of the running pass: 1 if it states none.
  float current() const { return current_; }
  /// Whether the step's gradients still lack the factor of `exchange`.
  bool are_pending() const { return are_pending_; }
  /// Collective. The factor for the gradients so far; 0 if all weights were. From now on,
  /// `current` includes it.
  float exchange(const Communicator& group, const CallOptions& options);
  /// Collective. Mirrors `exchange` for a rank that has made no pass.
  void stand_in(const Communicator& group, const CallOptions& options);

 private:
  /// Kept apart until the end, so that their sum does not depend on the number of processes.
  std::vector<double> by_rank_;
  std::optional<double> offered_;
  float current_ = 1;
  bool are_stated_ = false;
  bool are_pending_ = false;
  bool left_gradients_ = false;
};

}  // namespace tutti::nn::detail
