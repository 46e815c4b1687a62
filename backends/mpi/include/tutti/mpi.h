// For programs that use MPI themselves. Link tutti::mpi.
#pragma once

#include <mpi.h>

#include <tutti/comm.h>

namespace tutti {

/// Collective. Makes a job of the ranks of `communicator`, with their numbers. Tutti works on a
/// duplicate and never finalises MPI. Below `MPI_THREAD_MULTIPLE` it calls MPI only from within
/// the program's own calls to Tutti.
TUTTI_API Communicator init_from_mpi(MPI_Comm communicator, const InitOptions& options = {});

}  // namespace tutti
