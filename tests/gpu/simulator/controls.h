// What tests can ask of the simulator, through dlsym.
#pragma once

extern "C" {

/// How often the calling thread has waited for the GPU.
int tutti_simulator_host_waits();

/// While on, only the calling thread's waits make streams run, and not a watchdog's polls.
void tutti_simulator_drive_alone(bool on);

/// Each thread of each block ignores its `n`-th barrier, as if that were deleted; 0 ignores none.
void tutti_simulator_drop_barrier(int n);

/// Ignores the `n`-th cuStreamWaitEvent from now, as if its line were deleted; 0 ignores none.
void tutti_simulator_drop_event_wait(int n);
/// How many calls of cuStreamWaitEvent there have been.
int tutti_simulator_event_waits();

/// One of this process's counts: the calls of a function of the driver or NCCL, by its name, or
/// "calls" for all of them but polls, "launching threads", "loads beside NCCL" or "pinned bytes".
long tutti_simulator_count(const char* what);
}
