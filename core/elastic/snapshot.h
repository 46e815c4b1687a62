#pragma once

#include <string>
#include <vector>

#include <tutti/comm.h>

#include "core/checkpoint/chunks.h"
#include "core/checkpoint/contents.h"

namespace tutti::detail {

/// A copy, in this rank's CPU memory, of what a checkpoint lists.
class Snapshot {
 public:
  /// Overwrites the last copy, so no loss may interrupt it: the GPU must have finished all calls,
  /// and an entry that makes a collective on `world` is refused.
  void take(const Contents& contents, const Communicator& world);
  /// Collective. Gives each rank that `is_behind` the copy of rank `source`. If it throws, all keep
  /// what they had.
  void spread(const Communicator& world, int source, bool is_behind, const CallOptions& options);
  /// Ignores the texts that `contents` does not list, as a load does.
  void restore(const Contents& contents) const;
  /// As `Checkpoint::save` would have, but on this rank alone.
  void save(const std::string& path, bool require_finite, int generation) const;

 private:
  void lay_out(std::vector<TensorInfo> infos);
  View tensor(std::size_t index) const;

  std::vector<TensorInfo> infos_;
  Metadata metadata_;
  std::vector<std::size_t> offsets_;
  HostArray bytes_{0, DType::UInt8};
};

}  // namespace tutti::detail
