#include "tests/gpu/gpus.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <random>

#include "tests/gpu/simulator/controls.h"

namespace tutti::test {
namespace {

void* find_in_driver(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  return driver != nullptr ? dlsym(driver, name) : nullptr;
}

#define TUTTI_CONTROL(name) reinterpret_cast<decltype(&(name))>(find_in_driver(#name))

}  // namespace

int visible_gpus() {
  const pid_t child = fork();
  if (child == 0) _exit(detail::gpu_count());
  int status = 0;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_TRUE(WIFEXITED(status)) << "looking for GPUs crashed";
  return WEXITSTATUS(status);
}

bool on_simulator() { return TUTTI_CONTROL(tutti_simulator_host_waits) != nullptr; }
int host_waits() { return TUTTI_CONTROL(tutti_simulator_host_waits)(); }
int event_waits() { return TUTTI_CONTROL(tutti_simulator_event_waits)(); }
long count_of(const char* what) { return TUTTI_CONTROL(tutti_simulator_count)(what); }
void drive_alone(bool on) { TUTTI_CONTROL(tutti_simulator_drive_alone)(on); }
void drop_event_wait(int n) { TUTTI_CONTROL(tutti_simulator_drop_event_wait)(n); }
void drop_barrier(int n) { TUTTI_CONTROL(tutti_simulator_drop_barrier)(n); }

std::vector<float> random_floats(std::size_t count, std::uint32_t seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(generator);
  return values;
}

}  // namespace tutti::test
