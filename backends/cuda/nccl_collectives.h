#pragma once

#include "backends/cuda/nccl_comm.h"
#include "core/transport/call.h"

namespace tutti::detail {

/// Puts a collective on the stream of `comm`. With `reproducible`, floats are summed in Tutti's
/// order.
void queue_collective(NcclComm& comm, const Call& call, bool reproducible);

}  // namespace tutti::detail
