// The model that a run starts from: a checkpoint's, that of --init, or a new one.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "examples/train_gpt2/flags.h"
#include "examples/train_gpt2/model.h"

struct Start {
  Config config;
  /// All of config.json, with the keys that only transformers reads.
  std::string config_text;
  /// Only rank 0's is of use.
  Fill fill;
  /// --resume has found a checkpoint, so `fill` gives only zeros.
  bool resumes = false;
  /// For the user. Only rank 0 has them.
  std::vector<std::string> notes;
};

/// Collective. Only rank 0 needs to have the files. Throws if the run would destroy an earlier
/// model.
Start choose_start(const tutti::Communicator& world, const Flags& flags, bool data_holds_bytes);

/// Collective, for a run that resumes. Throws if its checkpoint has another number of `samples`.
void check_same_samples(const tutti::Communicator& world, const Flags& flags, std::size_t samples);

/// Collective. Counts only what training on the CPU must hold at once, so a run that it refuses
/// could never have fitted.
void check_run_fits(const tutti::Communicator& world, const Flags& flags, const Config& config,
                    tutti::nn::Shard shard);
