#include "tools/run/nodes.h"

#include <cstdlib>
#include <sstream>

#include "backends/startup/start.h"
#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/base/stopwatch.h"

namespace tutti::run {
namespace {

using namespace std::chrono_literals;

/// Launchers take turns with busy ranks, and may be suspended with them.
const CallOptions kNoTimeout = {.timeout = detail::kForever};

Communicator join_launchers(const Options& options) {
  // The trace file is the ranks'.
  const auto trace = detail::env_text("TUTTI_TRACE");
  ::unsetenv("TUTTI_TRACE");
  Communicator launchers = detail::start_job({.launcher = "options",
                                              .rank = options.node_rank,
                                              .size = options.nodes,
                                              .meeting = detail::Meeting::Master,
                                              .job_id = "launchers",
                                              .has_several_nodes = true,
                                              .master_address = options.master_host,
                                              .master_port = options.master_port},
                                             {.backend = "tcp"});
  if (trace) ::setenv("TUTTI_TRACE", trace->c_str(), 1);
  return launchers;
}

}  // namespace

Nodes::Nodes(const Options& options) : launchers_(join_launchers(options)) {
  // This also holds every node's ranks back until node 0's launcher has let go of the port.
  const auto flags = launchers_.all_gather_strings(
      fmt::format("-n {} --max-restarts {}", options.ranks, options.max_restarts));
  for (std::size_t node = 1; node < flags.size(); ++node) {
    if (flags[node] != flags[0]) {
      detail::fail(ErrorKind::Mismatch, "node 0 has {} but node {} has {}. Give all the same.",
                   flags[0], node, flags[node]);
    }
  }
}

std::optional<Outcome> Nodes::exchange(Attempt& attempt) {
  if (!is_broken_) {
    try {
      const auto now = std::chrono::steady_clock::now();
      if (!round_ && now >= next_round_) {
        const Outcome& own = attempt.outcome();
        next_round_ = now + 200ms;
        round_ = launchers_.all_gather_strings_async(
            fmt::format("{:d} {:d} {} {}", attempt.is_running(), own.is_final, own.code, own.cause),
            reports_, kNoTimeout);
      }
      if (!round_ || !round_->test()) return std::nullopt;
      round_.reset();
      return read_reports(attempt);
    } catch (const Error& error) {
      is_broken_ = true;
      const std::string cause =
          error.ranks().empty() ? detail::cause_of(error)
                                : fmt::format("lost the tutti-run of node {}", error.ranks()[0]);
      attempt.fail({1, cause, true});
    }
  }
  return attempt.is_running() ? std::nullopt : std::optional(attempt.outcome());
}

std::optional<Outcome> Nodes::read_reports(Attempt& attempt) {
  bool any_running = false;
  bool is_final = false;
  const bool has_cause = first_.failed();
  for (std::size_t node = 0; node < reports_.size(); ++node) {
    std::istringstream fields(reports_[node]);
    bool running = false;
    Outcome outcome;
    fields >> running >> outcome.is_final >> outcome.code >> std::ws;
    std::getline(fields, outcome.cause, '\0');
    any_running |= running;
    is_final |= outcome.is_final;
    // Among failures of one round, a signal is the cause and an exit code its consequence.
    if (!has_cause && outcome.code > first_.code) {
      first_ = {outcome.code, fmt::format("node {}: {}", node, outcome.cause)};
    }
  }
  first_.is_final = is_final;
  if (any_running) {
    if (first_.failed()) attempt.fail(first_);
    return std::nullopt;
  }
  return std::exchange(first_, {});
}

}  // namespace tutti::run
