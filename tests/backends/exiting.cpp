// Two ranks whose static objects are busy while the process exits.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <tutti/comm.h>

namespace {

void dawdle(int milliseconds) {
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
}

struct LastCall {
  std::optional<tutti::Communicator> world;

  ~LastCall() try {
    if (!world) return;
    dawdle(300 * world->rank());
    int sum = 1;
    world->all_reduce({&sum, 1});
    world->close();
    std::printf("sum %d\n", sum);
  } catch (...) {
    std::abort();
  }
} last_call;

struct Spoilt {
  std::vector<int> values = std::vector<int>(1000, 1);

  ~Spoilt() {
    for (int& value : values) value = -1;
    dawdle(600);
  }
};

}  // namespace

int main(int /*argc*/, char** argv) try {
  const tutti::Communicator world = tutti::init();
  if (world.size() != 2) return 2;
  if (std::string(argv[1]) == "last-call") {
    last_call.world = world;
    return 0;
  }
  static Spoilt data;
  int leaving = 0;
  if (world.rank() == 1) {
    const tutti::Work first = world.barrier_async();
    const tutti::Work second = world.all_reduce_async(data.values);
    world.send({&leaving, 1}, 0);
    std::exit(0);
  }
  world.receive({&leaving, 1}, 1);
  dawdle(300);
  world.barrier();
  world.all_reduce(data.values);
  return 0;
} catch (const tutti::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
