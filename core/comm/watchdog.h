// Deadlines. Whoever waits for a call watches it, so there is no thread for that.
#pragma once

#include <cstdint>
#include <optional>

#include "core/comm/job.h"
#include "core/comm/pending.h"

namespace tutti::detail {

/// Called now and then by whoever waits for `call`, with a count that changes as the group gets
/// further. Names the ranks that hold the call up: in a warning, and at the timeout in a failure.
/// If the caller `is_blocked` until the call is done, deadlocks are found too.
void enforce_deadline(Job& job, const CallCounters& counters, const Call& call,
                      std::optional<Stall>& stall, std::uint64_t moves, bool is_blocked) noexcept;

/// Called once that call has stopped running.
void end_stall(Job& job, std::optional<Stall>& stall);

}  // namespace tutti::detail
