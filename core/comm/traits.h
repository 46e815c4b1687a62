#pragma once

#include <tutti/comm.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// What a trainer may know of how a group's calls travel, so that it need know no backend's name.
struct GroupTraits {
  /// Floats are summed in the fixed order that `reduce` describes.
  bool sums_in_tree_order;
  /// An exchange is work for the ranks' own cores, as in shared memory. Starting it early hides
  /// nothing, and `reduce_update_gather` saves passes over the data.
  bool prefers_fused_updates;
};

/// For memory on `device`.
TUTTI_INTERNAL GroupTraits traits_of(const Communicator& group, Device device);

}  // namespace tutti::detail
