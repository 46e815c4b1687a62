#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <tutti/checkpoint.h>
#include <tutti/nn/tensor.h>

/// The epoch's mean loss over all ranks. Reading a loss waits for its GPU, and summing it waits for
/// the other ranks, so losses are put aside and settled only now and then.
class LossMeter {
 public:
  explicit LossMeter(tutti::Communicator world) : world_(std::move(world)) {}

  void add(const tutti::nn::Tensor& loss, std::size_t samples, std::int64_t step);
  /// Collective. Settles now and then. It counts steps, since ranks may differ in their batches.
  void end_step();
  /// Collective. Throws if a loss was not finite on any rank.
  void settle();
  /// As of the last `settle`.
  double mean() const { return mean_; }
  void reset();

  void add_to(tutti::Checkpoint& checkpoint);

 private:
  struct Unsettled {
    tutti::nn::Tensor loss;
    std::size_t samples = 0;
    std::int64_t step = 0;
  };

  tutti::Communicator world_;
  std::vector<Unsettled> unsettled_;
  int unsettled_steps_ = 0;
  double sum_ = 0;
  double samples_ = 0;
  double mean_ = 0;
};
