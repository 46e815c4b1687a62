#pragma once

#include <memory>

#include <mpi.h>

namespace tutti::detail {

/// Throws unless `code` is `MPI_SUCCESS`.
void check_mpi(int code, const char* function);

bool is_mpi_running();
void require_running_mpi();

class MpiWorld;
/// Collective. Tutti's own duplicate of `communicator`.
std::shared_ptr<MpiWorld> make_mpi_world(MPI_Comm communicator);

/// Owns a communicator, on which errors are returned instead of aborting the process.
class MpiHandle {
 public:
  explicit MpiHandle(MPI_Comm owned);
  MpiHandle(const MpiHandle&) = delete;
  MpiHandle& operator=(const MpiHandle&) = delete;
  ~MpiHandle();

  MPI_Comm get() const { return communicator_; }

 private:
  MPI_Comm communicator_;
};

}  // namespace tutti::detail
