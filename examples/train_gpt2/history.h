// The checkpoints that are kept beside the latest. For "run.safetensors" they are
// "run-best.safetensors" and "run-step100.safetensors".
#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include <tutti/checkpoint.h>

#include "examples/train_gpt2/corpus.h"
#include "examples/train_gpt2/flags.h"
#include "examples/train_gpt2/report.h"

/// For rank 0. Throws if --keep-best or --keep-last would destroy the file of --init, or if a run
/// that `is_new` would replace the best of another.
void check_history(const Flags& flags, bool is_new);

/// Saves a run under all its names. Its calls are collective, and only rank 0 touches the files.
class History {
 public:
  /// Adds the best loss to `checkpoint`.
  History(const tutti::Communicator& world, const Flags& flags, tutti::Checkpoint& checkpoint);
  History(const History&) = delete;
  History& operator=(const History&) = delete;
  ~History() = default;

  /// For --keep-best, after any load. Takes the loss to beat from the best file, since the run may
  /// have gone back to before its step. If that is the loss of other samples, it renames the file.
  void find_best(const Samples& validation, Report& report);

  void save_latest() const { save(flags_.checkpoint); }
  /// Saves the step if it `is_due`, or is the best so far.
  void save_step(const StepRow& row, bool is_due);

 private:
  void save(const std::string& path) const { checkpoint_.save(path, {.require_finite = true}); }

  tutti::Communicator world_;
  const Flags& flags_;
  tutti::Checkpoint& checkpoint_;
  double best_loss_ = std::numeric_limits<double>::max();
  /// What that loss was measured on. Only rank 0 knows.
  std::string validation_;
};
