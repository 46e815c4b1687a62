// The progress engines of all groups of this process. Any thread may call these.
#pragma once

namespace tutti::detail {

class ProgressEngine;

void add_live_engine(ProgressEngine& engine);
void remove_live_engine(ProgressEngine& engine);

/// Advances the other groups' pending calls, so that waiting in one group cannot starve a peer
/// that waits in another. True if any got further.
bool help_other_engines(const ProgressEngine& waiting);

/// Stops pending calls from advancing by themselves. Once the process exits, their buffers may be
/// freed, and sending those would give the peers wrong numbers. Calls that have returned are
/// finished on the GPU.
void halt_all_engines();
/// Arranges for that to happen at exit: on the main thread, before any static object is destroyed.
void halt_all_engines_at_exit();

}  // namespace tutti::detail
