#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include <tutti/comm.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// Updates `weights[first, first + gradients.size())`, given those elements' combined gradients.
using UpdateTile = std::function<void(std::size_t first, std::span<const float> gradients)>;

/// Reduce-scatter of `gradients`, `update` of this rank's block, all-gather of `weights`: one
/// blocking collective. Both are float32 on the CPU, of one count that divides by the rank count.
/// Where both are `allocate`d on one host it is a single pass in cache-sized tiles. Afterwards
/// `gradients` is unspecified; after a failure, `weights` is too. `update` must make no collective.
TUTTI_INTERNAL void reduce_update_gather(const Communicator& group, View gradients, View weights,
                                         Op op, const UpdateTile& update,
                                         const CallOptions& options = {});

/// Whether the group sums floats on `device` in the fixed order that `reduce` describes.
TUTTI_INTERNAL bool sums_in_tree_order(const Communicator& group, Device device);

}  // namespace tutti::detail
