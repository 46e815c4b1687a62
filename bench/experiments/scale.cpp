// A rank of a large job, for bench/comparison/scale.py. It starts, checks a sum and reports. Then:
//
//   bench_scale                   it leaves
//   bench_scale idle SECONDS      it measures the processor time that it uses while it does nothing
//   bench_scale wait FIRST LAST   it waits for those ranks, which never come, and reports the error
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include <fmt/ranges.h>

#include <tutti/comm.h>

namespace {

/// In one write, since the ranks share their output.
void report(const tutti::Communicator& world, const std::string& fields) {
  fmt::print("{{\"rank\": {}, {}}}\n", world.rank(), fields);
  std::fflush(stdout);
}

bool sums_rightly(const tutti::Communicator& world) {
  std::vector<int> values(256, world.rank() + 1);
  world.all_reduce(values);
  return std::ranges::count(values, world.size() * (world.size() + 1) / 2) == std::ssize(values);
}

void idle(const tutti::Communicator& world, tutti::Seconds time) {
  world.barrier();
  std::this_thread::sleep_for(std::chrono::seconds(1));  // Until all have left the barrier.
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(time);
  const double share = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / time.count();

  std::vector<float> gradients(1 << 18);
  world.all_reduce(gradients);
  const auto descriptors =
      std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  report(world, fmt::format(R"("idle": {}, "descriptors": {})", share, descriptors - 1));
}

void wait_in_vain(const tutti::Communicator& world, int first, int last) try {
  if (world.rank() >= first && world.rank() <= last) pause();
  world.barrier();
} catch (const tutti::Error& error) {
  report(world, fmt::format(R"("named": {})", error.ranks()));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const tutti::Communicator world = tutti::init();
  report(world, fmt::format(R"("is_right": {}, "pid": {})", sums_rightly(world), getpid()));
  if (words.size() == 2 && words[0] == "idle") idle(world, tutti::Seconds(std::stod(words[1])));
  if (words.size() == 3 && words[0] == "wait")
    wait_in_vain(world, std::stoi(words[1]), std::stoi(words[2]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
