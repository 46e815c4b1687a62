#pragma once

#include <functional>
#include <vector>

#include <tutti/comm.h>

#include "nn/modules/module_state.h"
#include "nn/parallel/flat_layout.h"
#include "nn/parallel/tree_sum.h"

namespace tutti::nn::detail {

/// The ranks that this process stands for. A step makes one pass for each in turn, with that rank's
/// random stream, and sums their gradients as a collective would. Without the option, the process
/// stands for its own rank alone.
///
/// It has no lock, and switches the random stream of the whole process: one thread trains.
class VirtualRanks {
 public:
  /// `count` is over all processes, and 0 without the option.
  VirtualRanks(int count, const Communicator& group);
  VirtualRanks(const VirtualRanks&) = delete;
  VirtualRanks& operator=(const VirtualRanks&) = delete;
  ~VirtualRanks();

  bool are_on() const { return count_ > 0; }
  bool has_several_here() const { return block_ > 1; }
  std::vector<int> local_ranks() const;
  /// How many of them are done in this step.
  int turn() const { return turn_; }
  /// Throws in the middle of a step.
  void check_all_done() const;

  void choose_random_stream() const;
  /// Runs a forward pass of `module` as the rank whose turn it is. Throws if the pass has effects
  /// that would depend on the number of processes.
  Tensor run_forward(const Module& module, bool has_buffers, const Forward& body) const;
  /// With several here: adds the pass that has just ended to the step's sum. True if it was the
  /// last, and the flats hold that sum. `open_gradients` gives a flat its whole gradients.
  bool end_turn(FlatLayout& layout, const std::function<void(Flat&)>& open_gradients);

  /// Several ranks' sums are added up, and divided once by the number of all in `finish_mean`.
  Op mean_op() const { return has_several_here() ? Op::Sum : Op::Mean; }
  void finish_mean(const Tensor& sum) const;

 private:
  int count_;
  /// How many this process runs, and the first of them.
  int block_;
  int first_;
  int turn_ = 0;
  /// For each flat.
  std::vector<TreeSum> sums_;
  /// For each parameter: whether an earlier pass of this step has given it a gradient.
  std::vector<bool> used_;
};

}  // namespace tutti::nn::detail
