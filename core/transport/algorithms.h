// Every collective, written once over byte streams.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/transport/call.h"
#include "core/transport/streams.h"
#include "core/transport/task.h"

namespace tutti::detail {

/// Computes this rank's output of an even collective from all ranks' inputs, which it can read.
void collect(const Call& call, int rank, std::span<const std::byte* const> inputs);

/// For large messages. Ranks exchange slices directly, which moves as few bytes as a ring does
/// and keeps the fixed order of summation.
class Algorithms {
 public:
  /// Reductions and broadcasts move in parts of at most `chunk_bytes` for each peer.
  Algorithms(Streams& streams, std::size_t chunk_bytes);

  Task run(const Call& call);

 private:
  Task reduce_slices(const Call& call);
  Task broadcast(const Call& call);
  Task move_blocks(const Call& call);

  Streams& streams_;
  std::size_t part_bytes_;
  std::vector<std::byte> scratch_;
};

}  // namespace tutti::detail
