// The model that a run starts from: a checkpoint's, that of --init, or a new one.
#pragma once

#include <string>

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
};

/// Collective. Only rank 0 needs to have the files.
Start choose_start(const tutti::Communicator& world, const Flags& flags, bool data_holds_bytes);

/// Collective. Counts only what training on the CPU must hold at once, so a run that it refuses
/// could never have fitted.
void check_run_fits(const tutti::Communicator& world, const Flags& flags, const Config& config,
                    tutti::nn::Shard shard);
