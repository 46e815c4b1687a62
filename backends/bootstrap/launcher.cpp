#include "backends/bootstrap/launcher.h"

#include <unistd.h>

#include <array>
#include <initializer_list>

#include "backends/bootstrap/hydra.h"
#include "backends/bootstrap/siblings.h"
#include "backends/bootstrap/slurm.h"
#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/wire.h"

namespace tutti::detail {
namespace {

constexpr int kMostRanks = 1 << 20;

struct Launcher {
  const char* name;
  const char* rank;
  const char* size;
  const char* local_size;
  /// Must be set too: other launchers also set `rank` and `size`.
  const char* mark;
};

/// Launchers nest and variables are inherited, so the usual innermost one comes first.
constexpr std::array<Launcher, 7> kLaunchers = {{
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"},
    {"open-mpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
     nullptr},
    {"mpich", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"},
    {"environment", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", nullptr},
    {"slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", nullptr, nullptr},
    {"pals", "PMI_RANK", "PMI_SIZE", "PALS_LOCAL_SIZE", "PALS_RANKID"},
    {"kubeflow", "PET_NODE_RANK", "PET_NNODES", nullptr, nullptr},
}};

bool is_set(const char* variable) { return env_text(variable).has_value(); }

std::optional<int> read_int(const char* variable, int min, int max) {
  const auto value = variable != nullptr ? env_integer(variable, min, max) : std::nullopt;
  return value ? std::optional(static_cast<int>(*value)) : std::nullopt;
}

std::string joined_values(std::initializer_list<const char*> variables) {
  std::string joined;
  for (const char* variable : variables) joined += pack(env_text(variable).value_or(""));
  return joined;
}

/// Running alone would train a different model in silence. An sbatch script has SLURM_PROCID
/// without being a rank, so that one does not count.
void refuse_half_set_variables() {
  constexpr std::array<std::array<const char*, 2>, 9> kNeeds = {{
      {"RANK", "WORLD_SIZE"},
      {"WORLD_SIZE", "RANK"},
      {"LOCAL_RANK", "RANK"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
      {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
      {"PMI_RANK", "PMI_SIZE"},
      {"PMI_SIZE", "PMI_RANK"},
      {"PMI_RANK", "MPI_LOCALRANKID"},
      {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"},
  }};
  for (const auto [given, needed] : kNeeds) {
    if (!is_set(given) || is_set(needed)) continue;
    fail(ErrorKind::Startup, "{0} is set but {1} is not. Set {1} too, or unset {0} to run alone.",
         given, needed);
  }
}

Launch from_options(const InitOptions& options) {
  if (!options.rank || !options.size) refuse("set both of the options rank and size.");
  if (*options.size < 1 || *options.size > kMostRanks || *options.rank < 0 ||
      *options.rank >= *options.size) {
    refuse("the options name rank {} of {}. Ranks count from 0 to size - 1.", *options.rank,
           *options.size);
  }
  return {"options", *options.rank, *options.size,
          options.all_gather ? Meeting::Callback : Meeting::Master};
}

void complete_from_torch_variables(Launch& launch, std::optional<int> local_size) {
  launch.local_rank = read_int("LOCAL_RANK", 0, local_size.value_or(launch.size) - 1);
  launch.local_size = local_size;
  launch.job_id = joined_values({"TORCHELASTIC_RUN_ID", "TUTTI_ATTEMPT"});
  if (launch.launcher == "torchrun" && env_text("TORCHELASTIC_USE_AGENT_STORE") == "True")
    launch.meeting = Meeting::TorchStore;
}

void complete_from_slurm(Launch& launch, const std::string& mpi_launcher) {
  const std::optional<int> nodes = read_int("SLURM_STEP_NUM_NODES", 1, kMostRanks);
  launch.is_one_host = nodes == 1;
  launch.has_several_nodes = nodes > 1;
  launch.is_doubtful = slurm_role() == SlurmRole::Unknown;
  launch.job_id = joined_values({"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"});
  // With --mpi=pmix or, for MPICH, --mpi=pmi2. Whether the two were built for each other shows
  // only in MPI_Init, so the ranks do not meet through it, and `auto` does not choose it.
  launch.can_use_mpi = is_set("PMIX_RANK") || (mpi_launcher == "mpich" && is_set("PMI_FD"));
  if (launch.is_one_host) launch.meeting = Meeting::LocalSocket;
}

void complete_from_mpirun(Launch& launch, const std::string& mpi_launcher) {
  if (launch.launcher == "open-mpi") {
    launch.job_id = joined_values({"PMIX_NAMESPACE"});
    // Version 4's job names have only 16 bits.
    if (launch.is_one_host) launch.job_id += joined_values({"PMIX_SERVER_URI2"});
  } else if (launch.launcher == "pals") {
    launch.job_id = joined_values({"PALS_APID"});
  } else if (launch.is_one_host && launch.size > 1) {
    launch.job_id = hydra_job_id();
  }
  launch.can_use_mpi = launch.launcher == mpi_launcher;
  if (launch.is_one_host) {
    launch.meeting = Meeting::LocalSocket;
  } else if (launch.can_use_mpi) {
    launch.meeting = Meeting::Mpi;
  }
}

/// Kubeflow starts one process in each pod, and expects it to be a launcher.
void complete_from_kubeflow(Launch& launch) {
  launch.has_several_nodes = true;
  const std::string wanted = env_text("PET_NPROC_PER_NODE").value_or("1");
  if (launch.rank > 0 || wanted == "1") return;
  log(LogLevel::Warning,
      fmt::format("PET_NPROC_PER_NODE is {}, but each pod has one rank. To get more, start the "
                  "program with tutti-run.",
                  wanted));
}

Launch from_variables(const Launcher& launcher, const std::string& mpi_launcher) {
  Launch launch{launcher.name};
  launch.size = *read_int(launcher.size, 1, kMostRanks);
  launch.rank = *read_int(launcher.rank, 0, kMostRanks);
  if (launch.rank >= launch.size) {
    fail(ErrorKind::Startup, "{} is {}, but {} is {}. Ranks count from 0.", launcher.rank,
         launch.rank, launcher.size, launch.size);
  }
  const std::optional<int> local_size = read_int(launcher.local_size, 1, launch.size);
  launch.is_one_host = local_size == launch.size;
  launch.has_several_nodes = local_size && !launch.is_one_host;
  launch.meeting = Meeting::Master;

  if (launch.launcher == "torchrun" || launch.launcher == "environment") {
    complete_from_torch_variables(launch, local_size);
  } else if (launch.launcher == "slurm") {
    complete_from_slurm(launch, mpi_launcher);
  } else if (launch.launcher == "kubeflow") {
    complete_from_kubeflow(launch);
  } else {
    complete_from_mpirun(launch, mpi_launcher);
  }
  return launch;
}

/// Whether the variables of a Slurm step are about this process.
bool is_task_of_step() {
  if (check_launchers_without_size(true)) return false;
  const SlurmRole role = slurm_role();
  if (role == SlurmRole::InShell && env_text("SLURM_STEP_NUM_TASKS") != "1") {
    log(LogLevel::Warning,
        "this process runs alone: it was started from the shell of `srun --pty`, not by srun. For "
        "several ranks, start it with `srun --overlap` or tutti-run.");
  }
  return role == SlurmRole::Task || role == SlurmRole::Unknown;
}

/// A sweep may want each process alone, so this is no error.
void warn_of_siblings(std::string_view cause, std::string_view remedy) {
  if (const std::optional<std::string> sign = sign_of_siblings()) {
    log(LogLevel::Warning,
        fmt::format(
            "{}, but {}, so the launcher's processes run as separate jobs. To make one job, "
            "{}.",
            *sign, cause, remedy));
  }
}

void warn_if_split(const Launch& launch) {
  // tutti-run warns for its own ranks, but not for the tasks that such a rank starts with srun.
  const bool is_srun_task = env_text("SLURM_TASK_PID") == std::to_string(getpid());
  if (launch.rank > 0 || (is_set("TUTTI_ATTEMPT") && !is_srun_task)) return;
  if (launch.launcher == "environment" && launch.size == 1) {
    warn_of_siblings("WORLD_SIZE is 1", "unset RANK and WORLD_SIZE, or set them for each process");
  } else if (launch.launcher == "torchrun" && (launch.is_one_host || launch.size == 1)) {
    warn_of_siblings("torchrun's job has one node", "give torchrun --nnodes, or leave it out");
  } else if (is_srun_task && launch.size == 1 && launch.launcher == "open-mpi") {
    warn_of_siblings("OMPI_COMM_WORLD_SIZE is 1", "unset it and OMPI_COMM_WORLD_RANK before srun");
  } else if (is_srun_task && launch.size == 1 && launch.launcher == "mpich") {
    warn_of_siblings("PMI_SIZE is 1", "unset it and PMI_RANK before srun");
  }
}

Launch identify(const InitOptions& options, const std::string& mpi_launcher) {
  if (options.rank || options.size || options.all_gather) return from_options(options);
  for (const Launcher& launcher : kLaunchers) {
    if (is_set(launcher.rank) && is_set(launcher.size) &&
        (launcher.mark == nullptr || is_set(launcher.mark))) {
      if (std::string_view(launcher.name) == "slurm" && !is_task_of_step()) return {};
      return from_variables(launcher, mpi_launcher);
    }
  }
  refuse_half_set_variables();
  if (!check_launchers_without_size(false))
    warn_of_siblings("RANK and WORLD_SIZE are not set", "set them, and MASTER_ADDR");
  return {};
}

/// Empty unless the launcher knows rank 0's host.
std::string master_by_launcher(const Launch& launch) {
  if (launch.launcher == "kubeflow") return env_text("PET_MASTER_ADDR").value_or("");
  if (launch.launcher == "environment" || launch.launcher == "options") return "localhost";
  if (launch.launcher != "slurm") return {};
  // Only `--distribution=arbitrary` and the like put rank 0 on another node than the first.
  if (launch.rank == 0 && read_int("SLURM_NODEID", 0, kMostRanks) > 0) return {};
  return first_host(env_text("SLURM_STEP_NODELIST").value_or(""));
}

void locate_master(Launch& launch, const InitOptions& options) {
  if (options.master_port && (*options.master_port < 1 || *options.master_port > 65535)) {
    refuse("the option master_port is {}. Use a port from 1 to 65535.", *options.master_port);
  }
  std::optional<int> port =
      options.master_port ? options.master_port : read_int("MASTER_PORT", 1, 65535);
  if (!port && launch.launcher == "kubeflow") port = read_int("PET_MASTER_PORT", 1, 65535);
  if (!port && launch.launcher == "slurm") launch.port_seed = slurm_step_number();
  launch.master_port = port.value_or(29500);

  launch.master_address = options.master_address;
  if (launch.master_address.empty()) launch.master_address = env_text("MASTER_ADDR").value_or("");
  if (launch.master_address.empty()) launch.master_address = master_by_launcher(launch);
  if (launch.master_address.empty()) {
    fail(ErrorKind::Startup,
         "the ranks that {} started on several hosts cannot find each other. Set MASTER_ADDR to "
         "the name of rank 0's host.",
         launch.launcher);
  }
}

}  // namespace

Launch detect_launch(const InitOptions& options, const std::string& mpi_launcher) {
  Launch launch = identify(options, mpi_launcher);
  warn_if_split(launch);
  if (launch.size == 1) launch.meeting = Meeting::Alone;
  if (launch.meeting == Meeting::Master || launch.meeting == Meeting::TorchStore)
    locate_master(launch, options);
  return launch;
}

}  // namespace tutti::detail
