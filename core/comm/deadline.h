#pragma once

#include <cstdint>

#include "core/comm/job.h"
#include "core/comm/pending.h"

namespace tutti::detail {

/// Called now and then by whoever waits for `pending`, with a count that grows as the group gets
/// further. Names the ranks that hold the call up: in a warning, and at the timeout in a failure.
void enforce_deadline(Job& job, const Roster& roster, Pending& pending, std::uint64_t moves);

/// Called once `pending` has stopped running.
void end_stall(Job& job, Pending& pending);

}  // namespace tutti::detail
