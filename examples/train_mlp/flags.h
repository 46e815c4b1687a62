#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <tutti/data.h>

struct Flags {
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
  /// Only then does it replace a checkpoint's.
  bool lr_is_given = false;
  double momentum = 0;
  std::optional<double> weight_decay;
  std::string schedule = "constant";
  std::uint64_t seed = 0;

  /// Empty leaves the choice to `TUTTI_BACKEND`.
  std::string backend;
  std::string device = "auto";
  std::string shard = "auto";
  int virtual_ranks = 0;

  std::string init;
  std::string output;
  std::string checkpoint;
  std::int64_t checkpoint_every = 0;
  bool resume = false;
  std::int64_t max_steps = std::numeric_limits<std::int64_t>::max();
  bool json = false;

  std::string predict;
  /// Empty for standard output.
  std::string predictions;
  /// There is a model, and no data to train or evaluate it on.
  bool only_predicts = false;
};

/// The program's last words. Thrown for a bad flag, and with status 0 for --help.
struct Usage {
  std::string text;
  int status;
};

Flags parse_flags(int argc, char** argv);

bool same_file(const std::string& first, const std::string& second);
/// A message of the library, with "--label" for "the label option" and so on.
std::string with_flag_names(std::string text);

/// The flags that decide a run's weights, beyond its data and its layers, as one would type them.
std::string describe_settings(const Flags& flags, int world_size);
