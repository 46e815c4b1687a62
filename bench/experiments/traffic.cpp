// Counts what each collective hands to a backend. Prints one JSON object for each collective and
// size, with the messages and bytes that the busiest rank sends. The counts do not depend on
// timing.
//
//   bench_traffic RANKS BYTES...

#include <array>
#include <cstdint>
#include <iostream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <tutti/backend.h>

#include "bench/collectives/cases.h"
#include "socket_backend.h"

namespace tutti::bench {
namespace {

struct Traffic {
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
};

/// A message is a piece that Tutti offers, however many calls it takes to get it out.
class CountingBackend : public Backend {
 public:
  CountingBackend(std::unique_ptr<Backend> inner, Traffic& traffic)
      : inner_(std::move(inner)), traffic_(traffic) {}

  std::string name() const override { return "counting"; }

  std::size_t send(int peer, Lane lane, std::span<const std::byte> bytes) override {
    const std::size_t taken = inner_->send(peer, lane, bytes);
    traffic_.bytes += taken;
    traffic_.messages += taken == bytes.size() ? 1 : 0;
    return taken;
  }
  std::size_t receive(int peer, Lane lane, std::span<std::byte> bytes) override {
    return inner_->receive(peer, lane, bytes);
  }
  void wait(std::chrono::nanoseconds limit) override { inner_->wait(limit); }

 private:
  std::unique_ptr<Backend> inner_;
  Traffic& traffic_;
};

void count(const Communicator& world, Kind kind, std::size_t bytes, Traffic& traffic) {
  const Case call = make_case(kind, bytes, DType::Float32, Op::Sum, 0, world.rank(), world.size());
  std::vector<float> input(call.input_count);
  std::vector<float> output(call.output_count);
  traffic = {};
  call_tutti(world, call, input, output);
  std::array most = {traffic.messages, traffic.bytes};
  world.all_reduce(most, Op::Max);
  if (!world.is_main()) return;
  std::cout << fmt::format(R"({{"collective":"{}","ranks":{},"size":{},"messages":{},"bytes":{}}})",
                           kind_names()[static_cast<int>(kind)], world.size(),
                           call.count * sizeof(float), most[0], most[1])
            << '\n'
            << std::flush;
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) try {
  using namespace tutti;
  using namespace tutti::bench;
  if (argc < 3) {
    std::cerr << "usage: bench_traffic RANKS BYTES...\n";
    return 2;
  }
  Traffic traffic;
  const BackendFactory factory = [&](const BackendContext& context) {
    return std::make_unique<CountingBackend>(make_socket_backend(context), traffic);
  };
  spawn(std::stoi(argv[1]),
        [&](Communicator& world) {
          count(world, Kind::Barrier, 0, traffic);
          for (const Kind kind : {Kind::AllReduce, Kind::Broadcast, Kind::AllGather,
                                  Kind::ReduceScatter, Kind::AllToAll}) {
            for (int at = 2; at < argc; ++at) count(world, kind, std::stoull(argv[at]), traffic);
          }
        },
        {.backend = "counting", .backends = {{"counting", factory}}});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
