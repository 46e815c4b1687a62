#include "examples/trainer/job.h"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <optional>
#include <stdexcept>

#include <fmt/core.h>

#include "core/agreement/share.h"

namespace {

std::atomic<int> received_signal = 0;
std::atomic<bool> is_asked_to_leave = false;
bool is_elastic = false;

/// Gives the exit status, which is not 0 for a help text that is lost.
int print(const Program& program, const Usage& message) {
  std::FILE* stream = message.status == 0 ? stdout : stderr;
  const bool is_written = std::fputs(message.text.c_str(), stream) >= 0 && std::fflush(stream) == 0;
  if (is_written || message.status != 0) return message.status;
  std::perror((program.name + ": cannot write to standard output").c_str());
  return 1;
}

/// Rank 0 speaks for all ranks, if they all get here. If they do not, each speaks for itself.
int leave(const Program& program, const tutti::Communicator& world, const Usage& message) {
  const tutti::CallOptions leaving = {.tag = 0xE217, .timeout = tutti::Seconds(30)};
  std::optional<int> status;
  try {
    world.barrier(leaving);
    status = world.is_main() ? print(program, message) : message.status;
    // A launcher ends the job when the first rank fails, so none goes before the message is out.
    world.close(leaving);
  } catch (const tutti::Error&) {
    if (!status) status = print(program, message);
  }
  return *status;
}

Usage failure(const Program& program, const std::exception& error) {
  const bool is_tuttis = dynamic_cast<const tutti::Error*>(&error) != nullptr;
  const bool lacks_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  std::string cause = lacks_memory ? "out of memory. " + program.memory_remedy : error.what();
  if (program.reword) cause = program.reword(cause);
  return {fmt::format("{}{}\n", is_tuttis ? "" : program.name + ": ", cause), 1};
}

bool is_to_be_elastic() {
  const char* const min_ranks = std::getenv("TUTTI_MIN_RANKS");
  return min_ranks != nullptr && std::strtol(min_ranks, nullptr, 10) > 0;
}

/// For a message that comes before there is a job: one is formed just to say it once.
int leave_early(const Program& program, const Usage& message) {
  if (is_to_be_elastic())
    return print(program, message);  // It might get into one that runs, and end it.
  try {
    return leave(program, tutti::init({.backend = "auto", .timeout = tutti::Seconds(10)}), message);
  } catch (const tutti::Error&) {
    return print(program, message);
  }
}

tutti::Communicator join(const Program& program) {
  try {
    return tutti::init({.backend = program.flags.backend});
  } catch (const tutti::Error& error) {
    // Where only the backend is at fault, the ranks can still meet on another.
    using enum tutti::ErrorKind;
    if (error.kind() == InvalidArgument || error.kind() == Unavailable)
      throw failure(program, error);
    throw;
  }
}

/// A newcomer may have been started by another hand.
void require_same_flags(const tutti::Communicator& world, const Program& program) {
  const std::vector<std::string> all = world.all_gather_strings(program.describe(world.size()));
  for (int rank = 1; rank < world.size(); ++rank) {
    if (all[rank] == all[0]) continue;
    throw std::runtime_error(
        fmt::format("ranks differ in their flags\n  rank 0: {}\n  rank {}: {}\nGive all the same.",
                    all[0], rank, all[rank]));
  }
}

int take_part(tutti::Communicator& world, const Program& program) {
  CommonFlags& flags = program.flags;
  is_elastic = world.job().min_ranks > 0;
  if (is_elastic) {
    std::signal(SIGTERM, [](int) { is_asked_to_leave = true; });
    if (!flags.checkpoint.empty()) defer_stop_signals();
    if (flags.virtual_ranks == 0) flags.virtual_ranks = world.job().full_size;
  }
  int status = 0;
  const auto run = [&](tutti::Elastic& job) {
    if (is_elastic) require_same_flags(world, program);
    status = program.run(job);
  };
  const bool has_stayed = tutti::run_elastic(
      world, run,
      {.checkpoint_path = flags.checkpoint, .require_finite = true, .wants_to_leave = [] {
         return is_asked_to_leave.load();
       }});
  return has_stayed ? status : 128 + SIGTERM;
}

}  // namespace

int run_job(const Program& program) {
  std::optional<tutti::Communicator> world;
  try {
    program.parse();
    if (program.prepare && is_to_be_elastic()) program.prepare();
    world = join(program);
    return take_part(*world, program);
  } catch (const Usage& usage) {
    return leave_early(program, usage);
  } catch (const std::exception& error) {
    if (world) return leave(program, *world, failure(program, error));
    return print(program, failure(program, error));
  }
}

void on_all(const tutti::Communicator& world, const std::function<void()>& function) {
  tutti::detail::DeferredFailure failure;
  failure.attempt(function);
  failure.share(world, {});
}

void defer_stop_signals() {
  const auto note = [](int signal) { received_signal = signal; };
  std::signal(SIGUSR1, note);
  if (!is_elastic) std::signal(SIGTERM, note);
}

int stop_signal(const tutti::Communicator& world) {
  int signal = received_signal;
  world.all_reduce({&signal, 1}, tutti::Op::Max);
  return signal;
}

std::string describe_stop(int signal, std::int64_t step) {
  return fmt::format("Stopped by {} at step {}. --resume carries on.",
                     signal == SIGTERM ? "SIGTERM" : "SIGUSR1", step);
}

std::string describe_resumption(const CommonFlags& flags, bool resumed, std::int64_t step,
                                const std::string& stored, const std::string& current) {
  if (!resumed) return fmt::format("{} does not exist yet: starting afresh.", flags.checkpoint);
  std::string text = fmt::format("Resuming from {} after step {}.", flags.checkpoint, step);
  if (stored == current) return text;
  return text + fmt::format("\nThat run began with other settings: {}. Its {} in force.", stored,
                            flags.lr_is_given ? "seed stays" : "seed and rate stay");
}
