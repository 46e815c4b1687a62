// GPU memory and pinned host memory. The driver's allocations are slow, and freeing waits for the
// whole GPU, so both kinds are cached.
#pragma once

#include <cstddef>
#include <memory>

#include "core/device/cuda/stream.h"

namespace tutti::detail::gpu {

/// Memory that passes between streams, or between a stream and the host.
struct TransitBlock {
  void* data = nullptr;
  /// Record it behind the GPU's last use: the block is not handed out again before that.
  Event last_use;
};

/// Both kinds are idle when handed out, and go back to their cache when dropped.
std::shared_ptr<TransitBlock> take_pinned_block(Device device, std::size_t bytes);
std::shared_ptr<TransitBlock> take_device_block(Device device, std::size_t bytes);

/// For memory whose streams are not known: freeing it waits for the whole GPU. Null for no bytes.
std::shared_ptr<void> allocate_uncached(Device device, std::size_t bytes);

/// Refuses a view whose memory is not on the GPU that it names.
void require_on_its_device(ConstView view);

/// Gives the driver back the GPU memory that is cached.
TUTTI_INTERNAL void release_cache(Device device);

/// Pinned memory is scarce, so longer transfers go in pieces of this size.
inline constexpr std::size_t kPinnedPieceBytes = std::size_t{4} << 20;

/// Queues a copy between GPU memory and GPU or pinned memory.
void queue_copy(Device device, const void* from, void* to, std::size_t bytes, StreamHandle stream);

}  // namespace tutti::detail::gpu
