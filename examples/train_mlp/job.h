// How the program starts and ends, so that a mistake gives one message and not one for each rank.
#pragma once

#include <tutti/comm.h>

#include "examples/train_mlp/flags.h"

/// Reads the flags, joins the other ranks and runs `body`. Gives the exit status.
int run_job(int argc, char** argv, int (*body)(const tutti::Communicator&, const Flags&));

/// From now on SIGTERM and SIGUSR1 only ask to stop.
void defer_stop_signals();
/// Collective. The signal by which any rank has been asked, or 0.
int stop_signal(const tutti::Communicator& world);
