#include "backends/bootstrap/siblings.h"

#include <array>

#include "backends/bootstrap/slurm.h"
#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/base/log.h"

namespace tutti::detail {
namespace {

struct RankOnlyLauncher {
  const char* name;
  const char* rank;
  const char* local_size;
  /// If it is set, this launcher runs inside a Slurm step, whose variables describe its daemons.
  const char* mark;
};

constexpr std::array<RankOnlyLauncher, 3> kRankOnlyLaunchers = {{
    {"PALS", "PALS_RANKID", "PALS_LOCAL_SIZE", nullptr},
    {"mpiexec -pmi-port", "PMI_ID", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"},
    {"prterun or another PMIx launcher", "PMIX_RANK", nullptr, "PRTE_LAUNCHED"},
}};

/// "`variable` is ...", unless it is unset or has the value that a lone process would have.
std::optional<std::string> unless_alone(const char* variable, const char* alone) {
  const auto value = variable != nullptr ? env_text(variable) : std::nullopt;
  if (!value || *value == alone) return std::nullopt;
  return fmt::format("{} is {}", variable, *value);
}

std::optional<std::string> sign_under(const RankOnlyLauncher& launcher) {
  if (!env_text(launcher.rank)) return std::nullopt;
  const auto sign = unless_alone(launcher.rank, "0");
  return sign ? sign : unless_alone(launcher.local_size, "1");
}

}  // namespace

std::optional<std::string> sign_of_siblings() {
  if (auto sign = unless_alone("OMPI_COMM_WORLD_SIZE", "1")) return sign;
  if (auto sign = unless_alone("PMI_SIZE", "1"); sign && env_text("MPI_LOCALRANKID")) return sign;
  if (env_text("SLURM_STEP_NUM_TASKS")) {
    return slurm_role() == SlurmRole::Task ? unless_alone("SLURM_STEP_NUM_TASKS", "1")
                                           : std::nullopt;
  }
  for (const RankOnlyLauncher& launcher : kRankOnlyLaunchers) {
    if (auto sign = sign_under(launcher)) return sign;
  }
  if (auto sign = unless_alone("PET_NNODES", "1")) return sign;
  return unless_alone("JOB_COMPLETION_INDEX", "0");
}

bool check_launchers_without_size(bool is_in_step) {
  for (const RankOnlyLauncher& launcher : kRankOnlyLaunchers) {
    if (!env_text(launcher.rank)) continue;
    if (is_in_step && (launcher.mark == nullptr || !env_text(launcher.mark))) continue;
    const std::string advice = fmt::format(
        "{} does not say how many ranks it started. Use mpirun, srun or tutti-run, or set RANK=${} "
        "and WORLD_SIZE in a wrapper script, with MASTER_ADDR on several hosts.",
        launcher.name, launcher.rank);
    if (const auto sign = sign_under(launcher))
      fail(ErrorKind::Startup, "{}, but {}", *sign, advice);
    // Open MPI gives a rank even to a program that it did not start.
    if (!env_text("OMPI_APP_CTX_NUM_PROCS"))
      log(LogLevel::Warning, "this process runs alone, since " + advice);
    return true;
  }
  return false;
}

}  // namespace tutti::detail
