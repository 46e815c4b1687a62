#include "backends/bootstrap/slurm.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "core/base/environment.h"
#include "core/base/processes.h"

namespace tutti::detail {
namespace {

/// The number at the start of a variable, as in "2(x3),1", or 0.
std::uint64_t leading_number(const char* variable) {
  const std::string text = env_text(variable).value_or("");
  std::uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// Slurm sets a batch script's own variables anew, but leaves the step's.
bool is_batch_script(pid_t task) {
  if (env_text("ENVIRONMENT") != "BATCH") return false;
  const bool is_only_task_here = env_text("SLURM_GTIDS") == "0";
  if (is_only_task_here && leading_number("SLURM_NODEID") == 0 &&
      leading_number("SLURM_STEP_TASKS_PER_NODE") > 1) {
    return true;
  }
  // With one task on each node the variables fit. The task's parent is "slurmstepd: [7.batch]".
  const std::vector<std::string> parent = command_of(parent_of(task));
  return !parent.empty() && parent[0].starts_with("slurmstepd") &&
         parent[0].find(".batch]") != std::string::npos;
}

/// A shell that has neither a script nor a command to run.
bool is_interactive_shell(const std::vector<std::string>& command) {
  static const std::vector<std::string> kShells = {"sh",  "bash", "dash", "zsh",
                                                   "ksh", "csh",  "tcsh", "fish"};
  const auto is_flag = [](const std::string& word) { return word.starts_with('-'); };
  return !command.empty() &&
         std::ranges::count(kShells, command[0].substr(command[0].rfind('/') + 1)) > 0 &&
         std::all_of(command.begin() + 1, command.end(), is_flag);
}

}  // namespace

SlurmRole slurm_role() {
  if (leading_number("SLURM_PROCID") > 0) return SlurmRole::Task;
  const auto task = static_cast<pid_t>(leading_number("SLURM_TASK_PID"));
  if (is_batch_script(task)) return SlurmRole::InBatchScript;
  if (!env_text("SLURM_PTY_PORT")) return SlurmRole::Task;
  if (is_interactive_shell(command_of(task))) return SlurmRole::InShell;
  const pid_t session = task > 0 ? getsid(task) : -1;
  if (session < 0) return SlurmRole::Unknown;
  // The terminal's task leads its session; other steps only inherited the variable. A shell inside
  // that task, as in a container, would have moved this process to a group of its own.
  return session != task || getpgrp() == task ? SlurmRole::Task : SlurmRole::Unknown;
}

std::string first_host(std::string_view hosts) {
  std::string name;
  for (std::size_t at = 0; at < hosts.size() && hosts[at] != ','; ++at) {
    if (hosts[at] != '[') {
      name += hosts[at];
      continue;
    }
    const std::size_t end = std::min(hosts.find(']', at), hosts.size());
    const std::string_view numbers = hosts.substr(at + 1, end - at - 1);
    name += numbers.substr(0, numbers.find_first_of(",-"));
    at = end;
  }
  return name;
}

std::uint64_t slurm_step_number() {
  constexpr std::uint64_t kBetweenSteps = 1009;
  return leading_number("SLURM_JOB_ID") + kBetweenSteps * leading_number("SLURM_STEP_ID");
}

}  // namespace tutti::detail
