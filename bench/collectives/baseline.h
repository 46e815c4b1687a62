// The plain MPI and NCCL calls that Tutti's are compared with.
#pragma once

#include <functional>
#include <memory>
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

class PlainNccl {
 public:
  virtual ~PlainNccl() = default;
  /// With its version.
  virtual std::string name() const = 0;
  /// The call is only queued, on the default stream. Throws if NCCL has no such call.
  virtual std::function<void()> bind(const Case& call, View input, View output) const = 0;
  /// Collective, and so not left to the destructor.
  virtual void finish() = 0;
};

/// Collective. Starts a communicator of its own on the GPUs of `world`, which must be on NCCL.
std::unique_ptr<PlainNccl> start_nccl(const Communicator& world);

}  // namespace tutti::bench
