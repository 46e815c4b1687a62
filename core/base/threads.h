// Threads, and how many of them a rank may keep busy.
#pragma once

#include <functional>
#include <string_view>
#include <thread>
#include <vector>

#include "core/base/internal.h"

namespace tutti::detail {

/// Starts a thread with signals blocked, so that they reach only the program's own threads.
TUTTI_INTERNAL std::thread start_thread(const char* name, std::function<void()> function);

/// For a thread that works in short bursts beside one that computes. From Linux 6.12 on, it then
/// gets the core when it wakes, and not at the end of the other's slice. Its share stays the same,
/// and so do the slices of what it starts, unless its nice value is negative.
void ask_for_short_time_slices();

/// For a `fork` or a new thread that has failed with the `errno` `code`. Throws "cannot start
/// <what>: ...", with the limits that can cause it.
[[noreturn]] TUTTI_INTERNAL void fail_to_start(std::string_view what, int code);

/// The numbers of the cores in this process's affinity mask.
TUTTI_INTERNAL std::vector<int> allowed_cores();
/// How many cores' worth of time the control group grants; a huge number if it sets no limit.
TUTTI_INTERNAL int core_quota();

/// How many compute threads this process may run: its cores, divided among the ranks on them.
TUTTI_INTERNAL int core_share();
void set_core_share(int cores);

}  // namespace tutti::detail
