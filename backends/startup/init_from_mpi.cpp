#include <tutti/mpi.h>

#include "backends/mpi/handle.h"
#include "backends/startup/start.h"
#include "core/base/descriptor.h"
#include "core/base/fail.h"

namespace tutti {

Communicator init_from_mpi(MPI_Comm communicator, const InitOptions& options) {
  detail::require_running_mpi();
  if (communicator == MPI_COMM_NULL)
    detail::refuse("the communicator is MPI_COMM_NULL. Only its members may call init_from_mpi.");
  detail::reserve_standard_descriptors();
  detail::Launch launch{.launcher = "mpi", .meeting = detail::Meeting::Mpi, .can_use_mpi = true};
  MPI_Comm_rank(communicator, &launch.rank);
  MPI_Comm_size(communicator, &launch.size);
  return detail::start_job(launch, options, detail::make_mpi_world(communicator));
}

}  // namespace tutti
