#include "examples/train_mlp/job.h"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <optional>

#include <fmt/core.h>

#include <tutti/helpers.h>

namespace {

std::atomic<bool> asked_to_stop = false;

void print(const Usage& message) {
  std::FILE* stream = message.status == 0 ? stdout : stderr;
  std::fputs(message.text.c_str(), stream);
  std::fflush(stream);
}

/// Rank 0 speaks for all ranks, if they all get here. If they do not, each speaks for itself.
int leave(const tutti::Communicator& world, const Usage& message) {
  const tutti::CallOptions leaving = {.tag = 0xE217, .timeout = tutti::Seconds(30)};
  bool is_told = false;
  try {
    world.barrier(leaving);
    is_told = true;
    if (world.is_main()) print(message);
    // A launcher ends the job when the first rank fails, so none goes before the message is out.
    world.close(leaving);
  } catch (const tutti::Error&) {
    if (!is_told) print(message);
  }
  return message.status;
}

Usage failure(const std::exception& error) {
  const bool is_tuttis = dynamic_cast<const tutti::Error*>(&error) != nullptr;
  return {fmt::format("{}{}\n", is_tuttis ? "" : "train_mlp: ", error.what()), 1};
}

/// For a message that comes before there is a job: one is formed just to say it once.
int leave_early(const Usage& message) {
  try {
    return leave(tutti::init({.backend = "auto", .timeout = tutti::Seconds(10)}), message);
  } catch (const tutti::Error&) {
    print(message);
    return message.status;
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
    print(failure(error));
    return 1;
  }
}

void defer_sigterm() {
  std::signal(SIGTERM, [](int /*signal*/) { asked_to_stop = true; });
}

bool sigterm_arrived(const tutti::Communicator& world) { return tutti::any(world, asked_to_stop); }
