#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "examples/train_gpt2/corpus.h"
#include "examples/train_gpt2/json.h"
#include "examples/trainer/console.h"

/// What rank 0 prints of a run: a JSON object for each step, or a line now and then.
class Report : public Console {
 public:
  Report(const tutti::Communicator& world, const Flags& flags);

  void introduce(const Corpus& corpus, const Config& config, const tutti::nn::Module& model,
                 tutti::Device device);
  void begin_step();
  /// Of all ranks, since `begin_step`.
  double tokens_per_s() const;
  void end_step(const StepRow& row, std::int64_t last_step);
  void sample(const std::string& bytes);

 private:
  tutti::Communicator world_;
  const Flags& flags_;
  Clock::time_point step_start_;
  /// For the time that is left, in which validation and saving count too.
  std::optional<Clock::time_point> run_start_;
  std::int64_t steps_taken_ = 0;
};
