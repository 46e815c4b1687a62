#pragma once

#include <cstdint>

#include <tutti/comm.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// Collective. The first of a million tags that nothing else of Tutti's uses on `group`. Without
/// them, ranks that took two models of one shape in different orders would mix their gradients.
TUTTI_INTERNAL std::uint64_t reserve_tags(const Communicator& group, CallSite site);

}  // namespace tutti::detail
