// Runs the real algorithms for any number of ranks in one process, checks every rank's bits, and
// counts what they hand to a backend. Prints one JSON object for each collective and size, with the
// messages and bytes that the busiest rank sends. The counts do not depend on timing.
//
//   bench_traffic RANKS BYTES...

#include <bit>
#include <iostream>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "bench/experiments/memory_network.h"
#include "core/base/splitmix.h"

namespace tutti::bench {
namespace {

using Floats = std::vector<float>;

/// Its sums depend on their order.
float input_of(std::uint64_t rank, std::size_t index) {
  return static_cast<float>(detail::splitmix((rank << 32) + index) >> 40) / 0x1p24F - 0.5F;
}

/// The documented order of summation, written out again.
float tree_sum(std::size_t index, unsigned first, unsigned ranks) {
  if (ranks == 1) return input_of(first, index);
  const unsigned left = std::bit_floor(ranks - 1);
  return tree_sum(index, first, left) + tree_sum(index, first + left, ranks - left);
}

/// The whole result, of which a reduce-scatter gives each rank a block.
Floats result_of(const detail::Call& call, int ranks, std::size_t length) {
  Floats result(length);
  for (std::size_t index = 0; index < length; ++index) {
    if (call.reduces()) {
      result[index] = tree_sum(index, 0, ranks);
    } else {
      result[index] = input_of(call.fans_out() ? call.root : index / call.count, index);
    }
  }
  return result;
}

void count(MemoryNetwork& network, int ranks, CollectiveKind kind, std::size_t bytes) {
  const bool scatters = kind == CollectiveKind::ReduceScatter;
  const bool gathers = kind == CollectiveKind::AllGather;
  const std::size_t length = bytes / sizeof(float);
  if ((scatters || gathers) && length % ranks != 0) return;

  std::vector<Floats> buffers(ranks, Floats(length));
  std::vector<detail::Call> calls;
  const std::size_t block = scatters || gathers ? length / ranks : length;
  for (int rank = 0; rank < ranks; ++rank) {
    for (std::size_t index = 0; index < length; ++index)
      buffers[rank][index] = input_of(rank, index);
    const View whole = buffers[rank];
    const View own = whole.slice(scatters || gathers ? rank * block : 0, block);
    calls.push_back(
        {{kind, gathers ? own : whole, scatters ? own : whole}, {}, DType::Float32, block});
  }
  for (const std::optional<Error>& error : network.run(calls)) {
    if (error) throw Error(*error);
  }

  const Floats result = result_of(calls[0], ranks, length);
  for (int rank = 0; rank < ranks; ++rank) {
    const std::span<const float> output = calls[rank].output.as<float>();
    if (!std::equal(output.begin(), output.end(), result.begin() + (scatters ? rank * block : 0))) {
      throw std::runtime_error(fmt::format("{} is wrong on rank {}", name_of(calls[0]), rank));
    }
  }
  std::cout << fmt::format(R"({{"collective":"{}","ranks":{},"size":{},"messages":{},"bytes":{}}})",
                           name_of(calls[0]), ranks, bytes, network.busiest().messages,
                           network.busiest().bytes)
            << '\n'
            << std::flush;
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) try {
  using namespace tutti;
  if (argc < 3) {
    std::cerr << "usage: bench_traffic RANKS BYTES...\n";
    return 2;
  }
  const int ranks = std::stoi(argv[1]);
  bench::MemoryNetwork network(detail::Hosts(detail::all_ranks(ranks)), {}, 64 << 10);
  bench::count(network, ranks, CollectiveKind::Barrier, 0);
  for (const CollectiveKind kind : {CollectiveKind::AllReduce, CollectiveKind::Broadcast,
                                    CollectiveKind::AllGather, CollectiveKind::ReduceScatter}) {
    for (int at = 2; at < argc; ++at) bench::count(network, ranks, kind, std::stoull(argv[at]));
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
