// The groups of this process, of all its jobs.
#pragma once

#include <tutti/comm.h>

namespace tutti::detail {

void add_live_group(Group& group);
void remove_live_group(Group& group);

/// Advances the other groups' pending calls, so that waiting in one group cannot starve a peer
/// that waits in another. True if any got further.
bool advance_other_groups(const Group& waiting);

/// Stops pending calls from advancing by themselves. Once the process exits, their buffers may be
/// freed, and sending those would give the peers wrong numbers.
void halt_all_groups();
/// Arranges for that to happen at exit: on the main thread, before any static object is destroyed.
void halt_all_groups_at_exit();

}  // namespace tutti::detail
