// tutti-run: starts the ranks of a job, passes their output on, and ends or restarts them together.

#include <fcntl.h>
#include <unistd.h>

#include "backends/bootstrap/siblings.h"
#include "backends/net/open_files.h"
#include "core/base/fail.h"
#include "tools/run/attempt.h"
#include "tools/run/nodes.h"

namespace tutti::run {
namespace {

void prepare_descriptors(const Options& options) {
  // Not `reserve_standard_descriptors`: the ranks inherit these, and their output must not fail.
  while (true) {
    const int spare = ::open("/dev/null", O_RDWR);
    if (spare >= 0 && spare <= STDERR_FILENO) continue;
    ::close(spare);
    break;
  }
  detail::make_room_for_files((options.min_ranks > 0 ? 3 : 2) * options.ranks,
                              fmt::format("starting {} ranks", options.ranks));
}

/// A sweep may want a job for each task, so this is no error.
void warn_of_other_launchers() {
  if (const std::optional<std::string> sign = detail::sign_of_siblings()) {
    report(fmt::format(
        "warning: {}, but --nnodes is not given, so each tutti-run starts a separate job. To make "
        "one job, give --nnodes, --node-rank and --master. If separate ones are meant, give "
        "--nnodes 1.",
        *sign));
  }
}

Outcome supervise(Attempt& attempt, std::optional<Nodes>& nodes) {
  std::optional<Outcome> agreed;
  while (nodes ? !(agreed = nodes->exchange(attempt)) : attempt.is_running()) attempt.advance();
  attempt.finish();
  Outcome outcome = agreed && agreed->failed() ? *agreed : attempt.outcome();
  outcome.is_final |= attempt.outcome().is_final;
  return outcome;
}

int launch(const Options& options) {
  prepare_descriptors(options);
  if (!options.knows_nodes) warn_of_other_launchers();
  const Guardian guardian;
  std::optional<Nodes> nodes;
  if (options.nodes > 1 && options.max_restarts > 0 && options.min_ranks == 0)
    nodes.emplace(options);
  const JobEnvironment environment(options);
  const Signals signals;

  for (int number = 0;; ++number) {
    Attempt attempt({options, environment, guardian, signals}, number);
    const Outcome outcome = supervise(attempt, nodes);
    if (!outcome.failed()) return 0;
    number = attempt.restarts();
    if (outcome.is_final || number == options.max_restarts) {
      report(outcome.cause);
      return outcome.code;
    }
    report(
        fmt::format("{}; restarting ({} of {})", outcome.cause, number + 1, options.max_restarts));
  }
}

}  // namespace
}  // namespace tutti::run

int main(int argc, char** argv) try {
  const auto options = tutti::run::parse_options(argc, argv);
  return options ? tutti::run::launch(*options) : 0;
} catch (const std::exception& error) {
  tutti::run::report(tutti::detail::cause_of(error));
  const auto* own = dynamic_cast<const tutti::Error*>(&error);
  return own != nullptr && own->kind() == tutti::ErrorKind::InvalidArgument ? 2 : 1;
}
