// What Slurm's variables say of a step, and whether to believe them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tutti::detail {

/// A step's variables are inherited by whatever its tasks start or submit.
enum class SlurmRole {
  /// srun starts this program once for each task.
  Task,
  /// It was typed into the shell of `srun --pty`, whose other tasks have ended.
  InShell,
  /// It runs in a batch script that a task submitted.
  InBatchScript,
  /// Under `srun --pty`, it may be either of the first two.
  Unknown,
};

/// Only where a step's variables are set.
SlurmRole slurm_role();

/// The first name in a list such as "gpu[03-05,08],cpu1".
std::string first_host(std::string_view hosts);

/// The same on all tasks of a step. Jobs that start together, as in an array, get adjacent numbers.
std::uint64_t slurm_step_number();

}  // namespace tutti::detail
