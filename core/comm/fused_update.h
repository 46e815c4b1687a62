#pragma once

#include <tutti/comm.h>

#include "core/base/internal.h"
#include "core/transport/call.h"

namespace tutti::detail {

/// Reduce-scatter of `gradients`, `update` of this rank's block, all-gather of `weights`: one
/// blocking collective. Both are float32 on the CPU, of one count that divides by the rank count.
/// Where both are `allocate`d on one host it is a single pass in cache-sized tiles. Afterwards
/// `gradients` is unspecified; after a failure, `weights` is too. `update` must make no collective.
TUTTI_INTERNAL void reduce_update_gather(const Communicator& group, View gradients, View weights,
                                         Op op, const UpdateTile& update,
                                         const CallOptions& options = {});

}  // namespace tutti::detail
