#pragma once

#include <functional>
#include <vector>

#include <tutti/comm.h>

#include "core/training/virtual_mean.h"
#include "nn/modules/module_state.h"
#include "nn/parallel/flat_layout.h"

namespace tutti::nn::detail {

using tutti::detail::VirtualMean;

/// The ranks that this process stands for. A step makes one pass for each in turn, with that rank's
/// random stream, and sums their gradients as a collective would. Without the option, the process
/// stands for its own rank alone.
///
/// It has no lock, and switches the random stream of the whole process: one thread trains.
class VirtualRanks {
 public:
  /// `count` is over all processes, and 0 without the option.
  VirtualRanks(int count, const Communicator& group, Device device);
  VirtualRanks(const VirtualRanks&) = delete;
  VirtualRanks& operator=(const VirtualRanks&) = delete;
  ~VirtualRanks();

  bool are_on() const { return count_ > 0; }
  /// Whether each pass ends with `end_turn`. It is alike on all processes.
  bool take_turns() const { return !mean_.is_plain(); }
  std::vector<int> local_ranks() const;
  /// How many of them are done in this step.
  int turn() const { return turn_; }
  /// Throws in the middle of a step.
  void check_all_done() const;

  /// Whether some processes have one turn more than the others, and whether this is that turn.
  bool are_uneven() const { return count_ % processes_ != 0; }
  bool has_extra_turn() const { return are_on() && mean_.block().count > count_ / processes_; }
  bool is_extra_turn() const { return has_extra_turn() && turn_ + 1 == mean_.block().count; }

  void choose_random_stream() const;
  /// Runs a forward pass of `module` as the rank whose turn it is. Throws if the pass has effects
  /// that would depend on the number of processes.
  Tensor run_forward(const Module& module, bool has_buffers, const Forward& body) const;
  /// Adds the pass that has just ended to the step's sum. True if it was the last.
  /// `open_gradients` gives a flat its whole gradients.
  bool end_turn(FlatLayout& layout, const std::function<void(Flat&)>& open_gradients);

  /// Its buckets are the flats.
  VirtualMean& mean() { return mean_; }

 private:
  int count_;
  int processes_;
  int turn_ = 0;
  VirtualMean mean_;
  /// For each parameter: whether an earlier pass of this step has given it a gradient.
  std::vector<bool> used_;
};

}  // namespace tutti::nn::detail
