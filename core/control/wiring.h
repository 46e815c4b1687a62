#pragma once

#include <memory>
#include <vector>

#include "core/control/link_source.h"
#include "core/control/ring.h"

namespace tutti::detail {

/// What start-up hands to a rank's control plane.
struct Wiring {
  Ring ring;
  /// An entry for each rank of the job. Only those of this rank's neighbours are open.
  std::vector<Link> links;
  /// Null if the ring is complete: then nobody listens any more.
  std::unique_ptr<LinkSource> source = {};
};

}  // namespace tutti::detail
