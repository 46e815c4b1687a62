#pragma once

#include <memory>

#include <tutti/comm.h>

#include "backends/bootstrap/launcher.h"
#include "backends/mpi/mpi_world.h"
#include "core/base/internal.h"

namespace tutti::detail {

/// Meets the other ranks and connects to them. `mpi` is given if the program brought its own.
TUTTI_INTERNAL Communicator start_job(const Launch& launch, const InitOptions& options,
                                      std::shared_ptr<MpiWorld> mpi = {});

}  // namespace tutti::detail
