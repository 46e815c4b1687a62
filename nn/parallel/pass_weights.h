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

  /// Gives the next pass a weight, or takes one back. Returns that which no pass has taken.
  std::optional<double> offer(std::optional<double> weight);

  struct Pass {
    int rank;
    bool begins_step;
    /// Whether any parameter has a gradient from before.
    bool finds_gradients;
    /// Whether it reaches no other wrapped model.
    bool is_alone;
  };
  /// Throws if the pass does not fit the step.
  void begin_pass(const Pass& pass);
  void end_pass(bool leaves_gradients) { left_gradients_ = leaves_gradients; }

  bool are_stated() const { return are_stated_; }
  /// Collective. The factor for the exchanged gradients; 0 if all weights were.
  float exchange(const Communicator& group, const CallOptions& options);
  /// Collective. Mirrors `exchange` for a rank that has made no pass.
  void stand_in(const Communicator& group, const CallOptions& options);

 private:
  /// Kept apart until the end, so that their sum does not depend on the number of processes.
  std::vector<double> by_rank_;
  std::optional<double> offered_;
  bool are_stated_ = false;
  bool left_gradients_ = false;
};

}  // namespace tutti::nn::detail
