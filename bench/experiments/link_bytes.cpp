// What the first host sends for one call, as its network interface counts it: with the headers of
// TCP and the acknowledgements. Prints one JSON object, of multiples of the call's size.
//
//   bench_link_bytes INTERFACE BYTES

#include <fstream>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include <tutti/comm.h>
#include <tutti/float16.h>
#include <tutti/reducer.h>

namespace tutti::bench {
namespace {

double bytes_sent(const Communicator& world, const std::string& interface) {
  world.barrier();
  std::ifstream counter("/sys/class/net/" + interface + "/statistics/tx_bytes");
  counter.exceptions(std::ios::failbit);
  double bytes = 0;
  counter >> bytes;
  world.barrier();
  return bytes;
}

void run(const std::string& interface, std::size_t bytes) {
  const Communicator world = init();
  std::vector<float> whole(bytes / sizeof(float));
  std::vector<float> block(whole.size() / world.size());
  std::vector<bfloat16> halves(bytes / sizeof(bfloat16));
  GradientReducer plain(world, {{"weight", whole.size()}});
  GradientReducer compressed(world, {{"weight", whole.size()}}, {.compression = DType::BFloat16});
  const auto exchange = [](GradientReducer& reducer) {
    reducer.mark_ready(0);
    reducer.wait();
  };

  nlohmann::ordered_json multiples;
  const auto count = [&](const char* name, const std::function<void()>& call) {
    call();  // Opens the links.
    const double before = bytes_sent(world, interface);
    call();
    multiples[name] = (bytes_sent(world, interface) - before) / static_cast<double>(bytes);
  };
  count("all-reduce", [&] { world.all_reduce(whole); });
  count("all-reduce of bfloat16", [&] { world.all_reduce(halves); });
  count("reduce-scatter", [&] { world.reduce_scatter(whole, block); });
  count("all-gather", [&] { world.all_gather(block, whole); });
  count("DDP's gradients", [&] { exchange(plain); });
  count("the same with compression", [&] { exchange(compressed); });
  if (world.rank() == 0) std::cout << multiples << '\n';
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: bench_link_bytes INTERFACE BYTES\n";
    return 2;
  }
  tutti::bench::run(argv[1], std::stoull(argv[2]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
