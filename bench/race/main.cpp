// Tutti's all-reduce, a peer's and the physical limit take turns on one host, by tutti-bench's
// method. Prints a line of JSON for each size.
//
//   mpirun -np 2 bench_race mpi|oneccl ROUNDS BYTES...
#include <algorithm>
#include <charconv>
#include <iostream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "bench/collectives/measure.h"
#include "bench/race/rivals.h"
#include "core/base/fail.h"

namespace tutti::bench {
namespace {

std::unique_ptr<Baseline> peer_named(const std::string& name, const Communicator& world) {
#ifdef TUTTI_HAS_ONECCL
  if (name == "oneccl") return oneccl_baseline(world);
#endif
  if (name != "mpi") detail::refuse("this build has no peer \"{}\".", name);
  return mpi_baseline(world);
}

template <class Number>
Number above_zero(const std::string& word, const char* name) {
  Number number = 0;
  const char* end = word.data() + word.size();
  if (std::from_chars(word.data(), end, number).ptr != end || number <= 0) {
    detail::refuse("{} is \"{}\". Give a whole number above 0.", name, word);
  }
  return number;
}

void race(const std::vector<std::string>& words) {
  if (words.size() < 3) detail::refuse("usage: bench_race mpi|oneccl ROUNDS BYTES...");
  const int rounds = above_zero<int>(words[1], "ROUNDS");
  std::vector<std::size_t> sizes;
  for (const std::string& word : std::span(words).subspan(2))
    sizes.push_back(above_zero<std::size_t>(word, "BYTES"));
  start_mpi();
  const Communicator world = init({.backend = "shm"});
  const std::unique_ptr<Baseline> peer = peer_named(words[0], world);
  const std::unique_ptr<Baseline> by_memcpy = physical_limit(world, Copying::ByMemcpy);
  const std::unique_ptr<Baseline> by_lines = physical_limit(world, Copying::ByLines);
  const Method method{.rounds = rounds, .baselines = {peer.get(), by_memcpy.get(), by_lines.get()}};

  for (const std::size_t bytes : sizes) {
    const Case call =
        make_case(Kind::AllReduce, bytes, DType::Float32, Op::Sum, 0, world.rank(), world.size());
    const Measurement result = measure(world, call, method);
    if (result.tutti.wrong != 0U || result.baselines[0].wrong != 0U) {
      detail::fail(ErrorKind::BadData, "a sum of {} bytes is wrong.", bytes);
    }
    const double limit = std::min(result.baselines[1].time, result.baselines[2].time);
    const nlohmann::ordered_json row = {{"size", bytes},
                                        {"world_size", world.size()},
                                        {"baseline", peer->name()},
                                        {"time_us", result.tutti.time * 1e6},
                                        {"baseline_time_us", result.baselines[0].time * 1e6},
                                        {"ratio", result.baselines[0].time / result.tutti.time},
                                        {"limit_time_us", limit * 1e6}};
    if (world.is_main()) std::cout << row << '\n' << std::flush;
  }
  for (Baseline* baseline : method.baselines) baseline->finish();
  world.close();
  finish_mpi();
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) try {
  tutti::bench::race({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
