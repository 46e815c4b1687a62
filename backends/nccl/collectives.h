#pragma once

#include "backends/nccl/link.h"
#include "core/comm/call.h"

namespace tutti::detail {

/// Puts a collective on the link's stream. With `reproducible`, floats are summed in Tutti's order.
void queue_collective(NcclLink& link, const Call& call, bool reproducible);

}  // namespace tutti::detail
