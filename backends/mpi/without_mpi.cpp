// Stands in for this folder's other files in a build without MPI.
#include "backends/mpi/mpi_world.h"
#include "core/base/fail.h"

namespace tutti::detail {

std::string mpi_launcher() { return {}; }

std::shared_ptr<MpiWorld> open_mpi_world(int, int) {
  fail(ErrorKind::Unavailable, "this build of Tutti has no MPI.");
}

}  // namespace tutti::detail
