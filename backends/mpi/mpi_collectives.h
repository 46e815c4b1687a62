// MPI's own collectives, where they keep Tutti's rules.
#pragma once

#include <cstddef>
#include <memory>

#include <mpi.h>

#include <tutti/backend.h>

#include "backends/mpi/mpi_world.h"

namespace tutti::detail {

/// As `Backend::start`.
std::unique_ptr<Operation> start_mpi_collective(MPI_Comm communicator, const Collective& collective,
                                                const MpiOptions& options);

}  // namespace tutti::detail
