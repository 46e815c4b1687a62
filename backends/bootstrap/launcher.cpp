#include "backends/bootstrap/launcher.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <initializer_list>

#include <climits>

#include "core/base/environment.h"
#include "core/base/fail.h"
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
constexpr std::array<Launcher, 5> kLaunchers = {{
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"},
    {"open-mpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
     nullptr},
    {"mpich", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"},
    {"environment", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", nullptr},
    {"slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", nullptr, nullptr},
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

/// Hydra names no job, but one process of it starts all ranks of a host and made their PMI socket.
int hydra_proxy() {
  ucred maker{};
  socklen_t size = sizeof maker;
  const std::optional<int> socket = read_int("PMI_FD", 0, INT_MAX);
  const bool is_known = socket && getsockopt(*socket, SOL_SOCKET, SO_PEERCRED, &maker, &size) == 0;
  return is_known && maker.pid > 0 ? maker.pid : getppid();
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
  launch.meeting = Meeting::Master;

  if (launch.launcher == "torchrun" || launch.launcher == "environment") {
    launch.local_rank = read_int("LOCAL_RANK", 0, local_size.value_or(launch.size) - 1);
    launch.local_size = local_size;
    launch.job_id = joined_values({"TORCHELASTIC_RUN_ID", "TUTTI_ATTEMPT"});
    if (launch.launcher == "torchrun" && env_text("TORCHELASTIC_USE_AGENT_STORE") == "True") {
      launch.meeting = Meeting::TorchStore;
    }
    return launch;
  }
  if (launch.launcher == "slurm") {
    launch.is_one_host = read_int("SLURM_STEP_NUM_NODES", 1, kMostRanks) == 1;
    launch.job_id = joined_values({"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"});
  } else if (launch.launcher == "open-mpi") {
    launch.job_id = joined_values({"PMIX_NAMESPACE"});
    // Version 4's job names have only 16 bits.
    if (launch.is_one_host) launch.job_id += joined_values({"PMIX_SERVER_URI2"});
  } else if (launch.is_one_host) {
    launch.job_id = pack(hydra_proxy());
  }
  launch.can_use_mpi = launch.launcher == mpi_launcher;
  if (launch.is_one_host) {
    launch.meeting = Meeting::LocalSocket;
  } else if (launch.can_use_mpi) {
    launch.meeting = Meeting::Mpi;
  }
  return launch;
}

Launch identify(const InitOptions& options, const std::string& mpi_launcher) {
  if (options.rank || options.size || options.all_gather) return from_options(options);
  for (const Launcher& launcher : kLaunchers) {
    if (is_set(launcher.rank) && is_set(launcher.size) &&
        (launcher.mark == nullptr || is_set(launcher.mark))) {
      return from_variables(launcher, mpi_launcher);
    }
  }
  refuse_half_set_variables();
  return {};
}

void locate_master(Launch& launch, const InitOptions& options) {
  launch.master_address = options.master_address.empty() ? env_text("MASTER_ADDR").value_or("")
                                                         : options.master_address;
  if (options.master_port && (*options.master_port < 1 || *options.master_port > 65535)) {
    refuse("the option master_port is {}. Use a port from 1 to 65535.", *options.master_port);
  }
  launch.master_port = options.master_port ? *options.master_port
                                           : read_int("MASTER_PORT", 1, 65535).value_or(29500);
  if (!launch.master_address.empty()) return;
  if (launch.launcher != "environment" && launch.launcher != "options") {
    fail(ErrorKind::Startup,
         "the ranks that {} started on several hosts cannot find each other. Set MASTER_ADDR to "
         "the name of rank 0's host.",
         launch.launcher);
  }
  launch.master_address = "localhost";
}

}  // namespace

Launch detect_launch(const InitOptions& options, const std::string& mpi_launcher) {
  Launch launch = identify(options, mpi_launcher);
  if (launch.size == 1) launch.meeting = Meeting::Alone;
  if (launch.meeting == Meeting::Master || launch.meeting == Meeting::TorchStore)
    locate_master(launch, options);
  return launch;
}

}  // namespace tutti::detail
