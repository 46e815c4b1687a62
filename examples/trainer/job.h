// How the program starts and ends, so that a mistake gives one message and not one for each rank.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <tutti/elastic.h>

#include "examples/trainer/common_flags.h"

struct Program {
  std::string name;
  /// Those that `parse` fills. An elastic job then sets the default of --virtual-ranks.
  CommonFlags& flags;
  /// Throws `Usage`.
  std::function<void()> parse;
  /// The flags in which the ranks of an elastic job must agree.
  std::function<std::string(int world_size)> describe;
  /// Gives the exit status. In an elastic job it runs again whenever ranks come or go.
  std::function<int(tutti::Elastic&)> run;
  /// Follows "out of memory."
  std::string memory_remedy;
  /// Optional. For a process of an elastic job, before it joins. The others need not wait for this.
  std::function<void()> prepare = {};
  /// Optional. Puts an error's message into the program's own terms.
  std::function<std::string(std::string)> reword = {};
};

/// Reads the flags, joins the other ranks and runs the program. Gives the exit status.
int run_job(const Program& program);

/// Collective. Runs `function` on each rank. If it throws on any, all throw.
void on_all(const tutti::Communicator& world, const std::function<void()>& function);

/// From now on SIGTERM and SIGUSR1 only ask to stop. In an elastic job, SIGTERM always asks the
/// rank that gets it to leave.
void defer_stop_signals();
/// Collective. The signal by which any rank has been asked to stop, or 0.
int stop_signal(const tutti::Communicator& world);

std::string describe_stop(int signal, std::int64_t step);
/// What --resume did. `stored` are the settings that the checkpoint's run began with.
std::string describe_resumption(const CommonFlags& flags, bool resumed, std::int64_t step,
                                const std::string& stored, const std::string& current);
