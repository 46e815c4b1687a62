#include "backends/mpi/handle.h"

#include <array>

#include "core/base/fail.h"
#include "core/control/job_failure.h"

namespace tutti::detail {

void check_mpi(int code, const char* function) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail(ErrorKind::System, "{} failed: {}", function, text.data());
}

bool is_mpi_running() {
  int has_started = 0;
  int has_ended = 0;
  MPI_Initialized(&has_started);
  MPI_Finalized(&has_ended);
  return has_started != 0 && has_ended == 0;
}

void require_running_mpi() {
  if (!is_mpi_running()) {
    fail(ErrorKind::InvalidState,
         "MPI is not running. Start Tutti between MPI_Init and MPI_Finalize.");
  }
}

MpiHandle::MpiHandle(MPI_Comm owned) : communicator_(owned) {
  MPI_Comm_set_errhandler(owned, MPI_ERRORS_RETURN);
}

/// Freeing is collective in name, and so not to be trusted once a rank may be gone.
MpiHandle::~MpiHandle() {
  if (is_mpi_running() && !has_any_job_failed()) MPI_Comm_free(&communicator_);
}

}  // namespace tutti::detail
