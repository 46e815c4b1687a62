// Starting programs under a launcher.
#pragma once

#include <string>
#include <vector>

#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace tutti::test {

using Words = std::vector<std::string>;

inline Words tutti_run(int ranks) {
  return {program_path("tutti-run"), "-n", std::to_string(ranks)};
}

/// Open MPI needs these to start as root, and on few cores.
inline Variables mpirun_variables() {
  return {{"OMPI_ALLOW_RUN_AS_ROOT", "1"},
          {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
          {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
          {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"}};
}

/// Runs `command` behind `launcher`, which may be empty or an mpiexec.
inline Finished run_under(Words launcher, const Words& command, Variables variables = {}) {
  launcher.insert(launcher.end(), command.begin(), command.end());
  variables.merge(mpirun_variables());
  return run(launcher, variables);
}

}  // namespace tutti::test
