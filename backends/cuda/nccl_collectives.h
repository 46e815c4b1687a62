#pragma once

#include "backends/cuda/nccl_link.h"
#include "core/transport/call.h"

namespace tutti::detail {

/// Puts a collective on the link's stream. With `reproducible`, floats are summed in Tutti's order.
void queue_collective(NcclLink& link, const Call& call, bool reproducible);

}  // namespace tutti::detail
