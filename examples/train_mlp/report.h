#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include <tutti/comm.h>
#include <tutti/sampler.h>

#include "examples/train_mlp/dataset.h"
#include "examples/train_mlp/flags.h"
#include "examples/train_mlp/json.h"

/// What rank 0 prints: a progress bar on a terminal, a line or a JSON object for each epoch, and
/// notes. On other ranks it does nothing.
class Report {
 public:
  Report(const tutti::Communicator& world, const Flags& flags);
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;
  ~Report();

  void note(const std::string& text);
  void notes(const std::vector<std::string>& texts);
  void introduce(const Data& data, tutti::Device device);
  /// `settings` are those that the checkpoint's run began with.
  void resumption(bool resumed, std::int64_t step, const std::string& settings);

  /// Starts the clock, where `sampler` stands now.
  void begin_epoch(const tutti::DistributedSampler& sampler);
  void progress(const tutti::DistributedSampler& sampler, double loss);
  /// Stops the clock, before evaluation.
  void end_training();
  void end_epoch(double loss, const Scores& scores);
  /// For a run of no epochs.
  void evaluation(const Scores& scores);

  /// Collective. Throws if anything could not be written. Rank 0 alone cannot throw at once, as the
  /// others would go on to their next call.
  void check_written() const;

 private:
  using Clock = std::chrono::steady_clock;

  void put(std::FILE* stream, const std::string& text);
  void put_row(const EpochRow& row);
  double rate_so_far() const;
  void draw(const std::string& line);

  tutti::Communicator world_;
  const Flags& flags_;
  /// Standard output, or standard error where JSON or predictions take that.
  std::FILE* text_;
  bool has_bar_;
  bool bar_shows_ = false;
  /// Why the first write failed, if one has.
  std::string write_error_;

  std::int64_t epoch_ = 0;
  std::size_t first_cursor_ = 0;
  std::size_t cursor_ = 0;
  std::size_t size_ = 0;
  double rate_ = 0;
  Clock::time_point start_;
  Clock::time_point next_drawing_;
};
