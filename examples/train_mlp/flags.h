#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <tutti/data.h>

#include "examples/trainer/common_flags.h"

struct Flags : CommonFlags {
  std::string data;
  bool generated_data = false;
  tutti::ReadOptions reading;
  double validation = 0;
  int workers = 0;

  std::vector<std::int64_t> hidden;
  /// Only then does it replace the widths of a model in a file.
  bool hidden_is_given = false;
  std::int64_t epochs = 3;
  std::size_t batch_size = 64;
  std::string optimizer = "adamw";
  double lr = 0.001;
  double momentum = 0;
  std::optional<double> weight_decay;

  std::string predict;
  /// Empty for standard output.
  std::string predictions;
  /// There is a model, and no data to train or evaluate it on.
  bool only_predicts = false;
};

Flags parse_flags(int argc, char** argv);

/// A message of the library, with "--label" for "the label option" and so on.
std::string with_flag_names(std::string text);

/// The flags that decide a run's weights, beyond its data and its layers, as one would type them.
std::string describe_settings(const Flags& flags, int world_size);
/// With the others in which the ranks of an elastic job must agree.
std::string describe_job(const Flags& flags, int world_size);
