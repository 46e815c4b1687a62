#include "bench/collectives/baseline.h"
#include "core/base/fail.h"

namespace tutti::bench {

void start_mpi() {}
void finish_mpi() {}

std::unique_ptr<Baseline> mpi_baseline(const Communicator& /*world*/) {
  detail::fail(ErrorKind::Unavailable,
               "--baseline mpi needs a build with MPI. Configure with -DTUTTI_WITH_MPI=ON.");
}

}  // namespace tutti::bench
