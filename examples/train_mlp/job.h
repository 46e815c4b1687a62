// How the program starts and ends, so that a mistake gives one message and not one for each rank.
#pragma once

#include <functional>

#include <tutti/elastic.h>

#include "examples/train_mlp/flags.h"

struct Program {
  /// For a process of an elastic job, before it joins. The others need not wait for this.
  std::function<void(const Flags&)> prepare;
  /// Gives the exit status. In an elastic job it runs again whenever ranks come or go.
  std::function<int(tutti::Elastic&, const Flags&)> run;
};

/// Reads the flags, joins the other ranks and runs the program. Gives the exit status.
int run_job(int argc, char** argv, const Program& program);

/// From now on SIGTERM and SIGUSR1 only ask to stop. In an elastic job, SIGTERM always asks the
/// rank that gets it to leave.
void defer_stop_signals();
/// Collective. The signal by which any rank has been asked to stop, or 0.
int stop_signal(const tutti::Communicator& world);
