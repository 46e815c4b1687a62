#include "bench/collectives/baseline.h"
#include "core/base/fail.h"

namespace tutti::bench {
namespace {

[[noreturn]] void unavailable() {
  detail::fail(ErrorKind::Unavailable,
               "--baseline mpi needs a build with MPI. Configure with -DTUTTI_WITH_MPI=ON.");
}

}  // namespace

void start_mpi() {}
void finish_mpi() {}
std::string check_mpi(const Communicator& /*world*/) { unavailable(); }
std::function<void()> bind_mpi(const Case& /*call*/, View /*input*/, View /*output*/) {
  unavailable();
}

}  // namespace tutti::bench
