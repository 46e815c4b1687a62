// What Tutti's calls take turns with: the plain calls of other libraries.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "bench/collectives/cases.h"

namespace tutti::bench {

/// A call with all its arguments.
struct BoundCall {
  std::function<void()> call;
  /// Its own library's, so that another's way of waiting does not reach into its loop. Empty for
  /// Tutti's.
  std::function<void()> barrier = {};
  /// Set by a call that takes its input from memory of its own, where it may move after each call.
  const View* input = nullptr;
};

class Baseline {
 public:
  virtual ~Baseline() = default;
  /// With its version.
  virtual std::string name() const = 0;
  /// Collective. Throws if the library has no such call. On a GPU the call is only queued, on the
  /// default stream.
  virtual BoundCall bind(const Case& call, View input, View output) = 0;
  /// Collective, and so not left to the destructor.
  virtual void finish() {}
};

/// Starts MPI as a plain MPI program would. Tutti might ask for a thread level that slows it.
void start_mpi();
void finish_mpi();

/// Throws unless MPI's ranks are those of `world`.
std::unique_ptr<Baseline> mpi_baseline(const Communicator& world);
/// Collective. Starts a communicator of its own on the GPUs of `world`, which must be on NCCL.
std::unique_ptr<Baseline> nccl_baseline(const Communicator& world);

}  // namespace tutti::bench
