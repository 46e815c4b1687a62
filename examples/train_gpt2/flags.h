#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "examples/trainer/common_flags.h"

struct Flags : CommonFlags {
  std::string data;
  std::size_t seq_len = 128;

  /// Where they are given. A model from a file has its own.
  std::optional<std::int64_t> layers;
  std::optional<std::int64_t> heads;
  std::optional<std::int64_t> width;
  std::optional<std::int64_t> vocab;

  /// Unset where --max-steps alone says how long the run is.
  std::optional<std::int64_t> epochs;
  std::size_t batch_size = 4;
  std::size_t accumulate = 1;
  double lr = 0.0003;
  double weight_decay = 0.1;
  double clip = 1;
  double dropout = 0;
  bool recompute = false;
  std::string precision = "fp32";

  double validation = 0;
  std::string validation_data;
  std::int64_t validate_every = 100;
  std::size_t validation_samples = 256;

  bool keep_best = false;
  std::size_t keep_last = 0;
  std::int64_t log_every = 10;
  std::size_t sample = 200;
  std::string prompt = "\n";
};

Flags parse_flags(int argc, char** argv);

/// The steps that the schedule spans. --max-steps may end the run before.
std::int64_t planned_steps(const Flags& flags, std::int64_t steps_per_epoch);

/// The flags that decide a run's weights, beyond its data and its model, as one would type them.
std::string describe_settings(const Flags& flags, int world_size);
/// With the others in which the ranks of an elastic job must agree.
std::string describe_job(const Flags& flags, int world_size);
