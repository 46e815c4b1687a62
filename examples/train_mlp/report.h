#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <tutti/comm.h>
#include <tutti/sampler.h>

#include "examples/train_mlp/dataset.h"
#include "examples/train_mlp/flags.h"
#include "examples/train_mlp/json.h"
#include "examples/trainer/console.h"

/// What rank 0 prints: a progress bar on a terminal, a line or a JSON object for each epoch, and
/// notes. On other ranks it does nothing.
class Report : public Console {
 public:
  Report(const tutti::Communicator& world, const Flags& flags);

  void notes(const std::vector<std::string>& texts);
  void introduce(const Data& data, tutti::Device device);

  /// Starts the clock, where `sampler` stands now.
  void begin_epoch(const tutti::DistributedSampler& sampler);
  void progress(const tutti::DistributedSampler& sampler, double loss);
  /// Stops the clock, before evaluation.
  void end_training();
  void end_epoch(double loss, const Scores& scores);
  /// For a run of no epochs.
  void evaluation(const Scores& scores);

 private:
  double rate_so_far() const;

  tutti::Communicator world_;
  const Flags& flags_;

  std::int64_t epoch_ = 0;
  std::size_t first_cursor_ = 0;
  std::size_t cursor_ = 0;
  std::size_t size_ = 0;
  double rate_ = 0;
  Clock::time_point start_;
};
