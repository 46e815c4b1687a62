#pragma once

#include <memory>

#include <tutti/comm.h>

#include "backends/bootstrap/bootstrap.h"
#include "backends/bootstrap/launcher.h"
#include "backends/bootstrap/settings.h"
#include "backends/mpi/mpi_world.h"
#include "core/base/internal.h"

namespace tutti::detail {

/// Meets the other ranks and connects to them. `mpi` is given if the program brought its own.
TUTTI_INTERNAL Communicator start_job(const Launch& launch, const InitOptions& options,
                                      std::shared_ptr<MpiWorld> mpi = {});

/// Its second half, for ranks that have met.
Communicator connect_job(const Launch& launch, const InitOptions& options, const Settings& settings,
                         Bootstrap bootstrap, std::shared_ptr<MpiWorld> mpi = {});

/// Founds the job, or gets a place in its next generation if it runs already.
Communicator join_elastic_job(const Launch& launch, const InitOptions& options,
                              const Settings& settings);

}  // namespace tutti::detail
