#include "examples/train_mlp/job.h"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <new>
#include <optional>

#include <fmt/core.h>

namespace {

std::atomic<int> received_signal = 0;

/// Gives the exit status, which is not 0 for a help text that is lost.
int print(const Usage& message) {
  std::FILE* stream = message.status == 0 ? stdout : stderr;
  const bool is_written = std::fputs(message.text.c_str(), stream) >= 0 && std::fflush(stream) == 0;
  if (is_written || message.status != 0) return message.status;
  std::perror("train_mlp: cannot write to standard output");
  return 1;
}

/// Rank 0 speaks for all ranks, if they all get here. If they do not, each speaks for itself.
int leave(const tutti::Communicator& world, const Usage& message) {
  const tutti::CallOptions leaving = {.tag = 0xE217, .timeout = tutti::Seconds(30)};
  std::optional<int> status;
  try {
    world.barrier(leaving);
    status = world.is_main() ? print(message) : message.status;
    // A launcher ends the job when the first rank fails, so none goes before the message is out.
    world.close(leaving);
  } catch (const tutti::Error&) {
    if (!status) status = print(message);
  }
  return *status;
}

Usage failure(const std::exception& error) {
  const bool is_tuttis = dynamic_cast<const tutti::Error*>(&error) != nullptr;
  const bool lacks_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  const std::string cause = lacks_memory ? "out of memory. Lower --hidden or --batch-size."
                                         : with_flag_names(error.what());
  return {fmt::format("{}{}\n", is_tuttis ? "" : "train_mlp: ", cause), 1};
}

/// For a message that comes before there is a job: one is formed just to say it once.
int leave_early(const Usage& message) {
  try {
    return leave(tutti::init({.backend = "auto", .timeout = tutti::Seconds(10)}), message);
  } catch (const tutti::Error&) {
    return print(message);
  }
}

tutti::Communicator join(const Flags& flags) {
  try {
    return tutti::init({.backend = flags.backend});
  } catch (const tutti::Error& error) {
    // Where only the backend is at fault, the ranks can still meet on another.
    using enum tutti::ErrorKind;
    if (error.kind() == InvalidArgument || error.kind() == Unavailable) throw failure(error);
    throw;
  }
}

}  // namespace

int run_job(int argc, char** argv, int (*body)(const tutti::Communicator&, const Flags&)) {
  std::optional<tutti::Communicator> world;
  try {
    const Flags flags = parse_flags(argc, argv);
    world = join(flags);
    const int status = body(*world, flags);
    world->close();
    return status;
  } catch (const Usage& usage) {
    return leave_early(usage);
  } catch (const std::exception& error) {
    if (world) return leave(*world, failure(error));
    return print(failure(error));
  }
}

void defer_stop_signals() {
  for (const int number : {SIGTERM, SIGUSR1}) {
    std::signal(number, [](int signal) { received_signal = signal; });
  }
}

int stop_signal(const tutti::Communicator& world) {
  int signal = received_signal;
  world.all_reduce({&signal, 1}, tutti::Op::Max);
  return signal;
}
