#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>

#include <tutti/comm.h>
#include <tutti/sampler.h>

#include "examples/train_mlp/dataset.h"
#include "examples/train_mlp/flags.h"

/// What rank 0 prints: a progress bar on a terminal, a line or a JSON object for each epoch, and
/// notes. On other ranks it does nothing.
class Report {
 public:
  Report(const tutti::Communicator& world, const Flags& flags);
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;
  ~Report();

  void note(const std::string& text);
  void introduce(const NamedData& data, tutti::Device device);
  /// `settings` are those that the checkpoint's run began with.
  void resumption(bool resumed, std::int64_t step, const std::string& settings);

  /// Starts the clock, where `sampler` stands now.
  void begin_epoch(const tutti::DistributedSampler& sampler);
  void progress(const tutti::DistributedSampler& sampler, double loss);
  /// Stops the clock, before evaluation.
  void end_training();
  void end_epoch(double loss, std::optional<double> test_accuracy);

 private:
  using Clock = std::chrono::steady_clock;

  double rate_so_far() const;
  void draw(const std::string& line);

  tutti::Communicator world_;
  const Flags& flags_;
  /// Standard output, or standard error where JSON takes that.
  std::FILE* text_;
  bool has_bar_;
  bool bar_shows_ = false;

  std::int64_t epoch_ = 0;
  std::size_t first_cursor_ = 0;
  std::size_t cursor_ = 0;
  std::size_t size_ = 0;
  double rate_ = 0;
  Clock::time_point start_;
  Clock::time_point next_drawing_;
};
