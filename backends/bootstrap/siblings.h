// Noticing that a launcher started several processes which are about to run as separate jobs.
#pragma once

#include <optional>
#include <string>

#include "core/base/internal.h"

namespace tutti::detail {

/// A variable that shows that this process is one of several, as in "PMI_SIZE is 4".
TUTTI_INTERNAL std::optional<std::string> sign_of_siblings();

/// Some launchers give each process a rank, but tell the job's size only to an MPI library. Under
/// one of those this throws, unless the process may be the only one. Returns whether it is under
/// one. `is_in_step`: a Slurm step's variables are set, so count only what Slurm does not set
/// itself.
bool check_launchers_without_size(bool is_in_step);

}  // namespace tutti::detail
