// The plain MPI calls that Tutti's are compared with.
#pragma once

#include <functional>
#include <string>

#include "bench/collectives/cases.h"

namespace tutti::bench {

/// Starts MPI as a plain MPI program would. Tutti might ask for a thread level that slows it.
void start_mpi();
void finish_mpi();

/// Throws unless MPI's ranks are those of `world`. Returns the library's name and version.
std::string check_mpi(const Communicator& world);

/// Throws if MPI has no such call.
std::function<void()> bind_mpi(const Case& call, View input, View output);

}  // namespace tutti::bench
