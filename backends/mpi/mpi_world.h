// All that the rest of Tutti sees of MPI. It compiles without MPI's headers.
#pragma once

#include <memory>
#include <string>

#include <tutti/backend.h>

#include "core/transport/rank_map.h"

namespace tutti::detail {

struct MpiOptions {
  /// No call of MPI's moves more bytes.
  std::size_t chunk_limit = 0;
  bool reproducible = false;
};

/// The job's ranks, as an MPI communicator of Tutti's own.
class MpiWorld {
 public:
  virtual ~MpiWorld() = default;

  /// For start-up.
  virtual std::vector<std::string> all_gather(const std::string& mine, Seconds timeout) = 0;
  /// Collective over `rank_map`, and blocks: all its ranks must be known to come.
  virtual std::unique_ptr<Backend> make_backend(const RankMap& rank_map,
                                                const MpiOptions& options) = 0;
  /// Whether any thread may call MPI.
  virtual bool allows_threads() const = 0;
};

/// The launcher that belongs to the linked library: "open-mpi", "mpich", or empty without MPI.
std::string mpi_launcher();

/// Collective. Initialises MPI unless the program has done so. Throws unless MPI agrees with the
/// launcher on this process's `rank` and `size`.
std::shared_ptr<MpiWorld> open_mpi_world(int rank, int size);

}  // namespace tutti::detail
