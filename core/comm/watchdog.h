#pragma once

#include <cstdint>
#include <span>

#include "core/comm/job.h"
#include "core/comm/pending.h"

namespace tutti::detail {

/// Called now and then by whoever waits for `pending`, with a count that grows as the group gets
/// further. Names the ranks that hold the call up: in a warning, and at the timeout in a failure.
/// A caller that blocks passes `made`, its calls so far for each queue, to have deadlocks found.
void enforce_deadline(Job& job, const RankMap& rank_map, Pending& pending, std::uint64_t moves,
                      std::span<const std::uint64_t> made = {});

/// Called once `pending` has stopped running.
void end_stall(Job& job, Pending& pending);

}  // namespace tutti::detail
