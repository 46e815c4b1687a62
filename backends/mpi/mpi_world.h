// All that the rest of Tutti sees of MPI. It compiles without MPI's headers.
#pragma once

#include <memory>
#include <string>

#include <tutti/backend.h>

#include "core/transport/rank_map.h"
#include "core/transport/transport.h"

namespace tutti::detail {

/// The job's ranks, as an MPI communicator of Tutti's own.
class MpiWorld {
 public:
  virtual ~MpiWorld() = default;

  /// For start-up.
  virtual std::vector<std::string> all_gather(const std::string& mine, Seconds timeout) = 0;
  /// These two are collective over `rank_map`, and block: all its ranks must be known to come.
  virtual std::unique_ptr<Backend> make_backend(const RankMap& rank_map) = 0;
  virtual std::unique_ptr<Transport> make_transport(const RankMap& rank_map,
                                                    std::size_t chunk_limit, bool reproducible) = 0;
  /// What MPI's level of thread support allows.
  virtual Driving driving() const = 0;
};

/// The launcher that belongs to the linked library: "open-mpi", "mpich", or empty without MPI.
TUTTI_INTERNAL std::string mpi_launcher();

/// Collective. Initialises MPI unless the program has done so.
std::shared_ptr<MpiWorld> open_mpi_world();

}  // namespace tutti::detail
