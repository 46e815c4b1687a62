// For launchers to start. Prints what this rank knows; with an argument, rank 1 commits that fault.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include <tutti/comm.h>

int main(int argc, char** argv) try {
  const std::string fault = argc > 1 ? argv[1] : "";
  if (fault == "no-input") close(STDIN_FILENO);
  const tutti::Communicator world = tutti::init();
  if (fault == "no-input" && (fcntl(STDIN_FILENO, F_GETFL) & O_PATH) == 0) return 3;
  std::vector<float> values(100'000, static_cast<float>(world.rank() + 1));
  world.barrier();
  if (world.rank() == 1) {
    const char* restarts = std::getenv("TORCHELASTIC_RESTART_COUNT");
    if (fault == "first-attempt" && restarts != nullptr && std::string(restarts) == "0") return 1;
    if (fault == "return") return 0;
    if (fault == "kill" || fault == "stop") raise(fault == "kill" ? SIGKILL : SIGSTOP);
    if (fault == "late") pause();
    if (fault == "mismatch") world.all_reduce(values, tutti::Op::Max);
  }
  world.all_reduce(values, tutti::Op::Sum, {.timeout = tutti::Seconds(fault == "late" ? 1 : 60)});
  std::printf("rank %d of %d, local %d, %s, %s, sum %g\n", world.rank(), world.size(),
              world.local_rank(), world.job().launcher.c_str(), world.backend().c_str(),
              values.back());
  return 0;
} catch (const tutti::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
