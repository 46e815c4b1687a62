// One start of this node's ranks, watched until all have ended. In an elastic job it also replaces
// those that are lost.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <vector>

#include "tools/run/crew.h"
#include "tools/run/environment.h"
#include "tools/run/guardian.h"
#include "tools/run/outcome.h"
#include "tools/run/output.h"
#include "tools/run/signals.h"

namespace tutti::run {

/// What all attempts share.
struct Job {
  const Options& options;
  const JobEnvironment& environment;
  const Guardian& guardian;
  const Signals& signals;
};

class Attempt {
 public:
  /// Starts the ranks, after that many restarts.
  Attempt(const Job& job, int restarts);
  ~Attempt();

  /// Handles what happens within a tenth of a second, and returns early if something does.
  void advance();
  /// Ends the attempt for this reason, unless an earlier one is known.
  void fail(const Outcome& outcome);

  bool is_running() const { return !running_.empty(); }
  const Outcome& outcome() const { return outcome_; }
  /// With the replacements of single ranks.
  int restarts() const { return restarts_; }
  /// Once no rank runs: ends what they left behind, and passes on the last of the output.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  void start_rank(int local_rank);
  void handle(const siginfo_t& signal);
  bool reap(pid_t process);
  /// Deals with the exit of an elastic job's rank, unless the program has failed.
  bool get_over(pid_t process, int rank, int status, const Outcome& outcome);
  void tend_crew();
  void forgo_restart_if_unread();
  void ask_to_stop(int signal, Seconds grace);
  void signal_ranks(int signal) const;

  Job job_;
  const int first_restarts_;
  int restarts_;
  Output output_;
  /// Ranks by process id. Each leads a process group.
  std::map<pid_t, int> running_;
  std::vector<pid_t> groups_;
  Outcome outcome_;
  /// Of an elastic job.
  std::optional<Crew> crew_;
  Outcome last_loss_;
  /// Whether the known cause may be a rank that merely noticed another's death.
  bool cause_is_doubtful_ = false;
  bool interrupted_ = false;
  std::optional<Clock::time_point> terminate_at_;
  std::optional<Clock::time_point> kill_at_;
};

}  // namespace tutti::run
