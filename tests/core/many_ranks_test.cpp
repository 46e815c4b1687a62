// The algorithms of large groups, with all ranks in one process.
#include <gmock/gmock.h>

#include "bench/experiments/memory_network.h"
#include "core/comm/arguments.h"
#include "tests/conformance/model.h"

namespace tutti::test {
namespace {

using bench::MemoryNetwork;

/// Streams are short, and parts small, so that little data takes every turn.
MemoryNetwork network_of(int size, int ranks_on_host = 1) {
  std::vector<int> hosts(size);
  for (int rank = 0; rank < size; ++rank) hosts[rank] = rank / ranks_on_host;
  const detail::TransportTuning tuning{.radix = ranks_on_host > 1 ? 8 : 2};
  return {detail::Hosts(hosts), tuning.limited_to(256), 300};
}

/// One rank's buffers for a case, and its call on them.
struct SimulatedRank {
  SimulatedRank(const Case& given, int rank, int size, Bytes own_input)
      : input(std::move(own_input)) {
    using enum CollectiveKind;
    std::size_t count = 0;
    for (int peer = 0; peer < size; ++peer) {
      sent.push_back(block_count(given, rank, peer));
      received.push_back(block_count(given, peer, rank));
      count += received.back();
    }
    const std::size_t element = size_of(given.dtype);
    const bool is_in_place =
        given.kind == AllReduce || given.kind == Reduce || given.kind == Broadcast;
    output =
        is_in_place ? input : Bytes((given.kind == ReduceScatter ? given.count : count) * element);
    const ConstView from(input.data(), input.size() / element, given.dtype);
    const View to(output.data(), output.size() / element, given.dtype);

    const detail::RankMap rank_map{0, rank, detail::all_ranks(size)};
    const CallOptions options;
    const detail::CallMaker make{rank_map, options};
    call = make.barrier();
    if (given.kind == AllReduce) call = make.all_reduce(to, given.op);
    if (given.kind == Reduce) call = make.reduce(to, given.root, given.op);
    if (given.kind == Broadcast) call = make.broadcast(to, given.root);
    if (given.kind == ReduceScatter) call = make.reduce_scatter(from, to, given.op);
    if (given.kind == AllGather) call = make.all_gather(from, to);
    if (given.kind == AllGatherUneven) call = make.all_gather_uneven(from, to, received);
    if (given.kind == AllToAllUneven) call = make.all_to_all_uneven(from, sent, to, received);
    call.divisor = size;
  }

  Bytes input;
  Bytes output;
  std::vector<std::size_t> sent;
  std::vector<std::size_t> received;
  detail::Call call;
};

struct SimulatedCall {
  SimulatedCall(const Case& given, int size) : model(given, size, true) {
    for (int rank = 0; rank < size; ++rank) {
      calls.push_back(ranks.emplace_back(given, rank, size, model.input(rank)).call);
    }
  }

  Model model;
  std::deque<SimulatedRank> ranks;
  std::vector<detail::Call> calls;
};

void expect_models_bits(MemoryNetwork& network, int size, const Case& given) {
  SCOPED_TRACE(describe(given) + ", " + std::to_string(size) + " ranks");
  const SimulatedCall simulated(given, size);
  for (const std::optional<Error>& error : network.run(simulated.calls)) {
    ASSERT_FALSE(error) << error->what();
  }
  // The model is slow, so it is asked once where all ranks must have the same.
  const bool is_alike = given.kind == CollectiveKind::AllReduce ||
                        given.kind == CollectiveKind::Broadcast ||
                        given.kind == CollectiveKind::AllGather;
  for (const int rank : {0, 17, given.root, size - 1}) {
    EXPECT_TRUE(simulated.ranks[rank].output == simulated.model.output(rank)) << "rank " << rank;
  }
  for (const SimulatedRank& rank : simulated.ranks) {
    ASSERT_TRUE(!is_alike || rank.output == simulated.ranks[0].output);
  }
}

TEST(ManyRanks, GiveTheModelsBits) {
  using enum CollectiveKind;
  for (const int size : {33, 48, 77, 257, 290}) {
    MemoryNetwork network = network_of(size, size == 77 ? 3 : 1);
    for (const DType dtype : {DType::Float32, DType::BFloat16}) {
      for (const CollectiveKind kind : {AllReduce, Reduce, Broadcast}) {
        for (const std::size_t count : {0, 3, 701}) {
          expect_models_bits(network, size, {kind, count, dtype, Op::Mean, size - 2});
        }
      }
      for (const CollectiveKind kind : {ReduceScatter, AllGather}) {
        expect_models_bits(network, size, {kind, size < 100 ? 37U : 1U, dtype});
      }
    }
  }
}

TEST(ManyRanks, AgreeInFewBytes) {
  MemoryNetwork network = network_of(290);
  expect_models_bits(network, 290, {CollectiveKind::Barrier});
  // Rank 0 has 15 + 15 + 1 children.
  EXPECT_EQ(network.busiest().bytes, 31 * sizeof(detail::Vote::Ballot));
}

TEST(ManyRanks, AllNameTheRankThatDisagrees) {
  for (const int ranks_on_host : {1, 2, 5}) {
    MemoryNetwork network = network_of(137, ranks_on_host);
    SimulatedCall simulated({CollectiveKind::AllReduce, 5}, 137);
    simulated.calls[133].op = Op::Max;
    for (const std::optional<Error>& error : network.run(simulated.calls)) {
      ASSERT_TRUE(error);
      ASSERT_EQ(error->ranks(), std::vector{133}) << error->what();
    }
  }
}

TEST(ManyRanks, CompareTheCountsOfUnevenCalls) {
  for (const auto kind : {CollectiveKind::AllGatherUneven, CollectiveKind::AllToAllUneven}) {
    MemoryNetwork network = network_of(35);
    expect_models_bits(network, 35, {kind, 4});

    SimulatedCall simulated({kind, 4}, 35);
    std::swap(simulated.ranks[20].received[1], simulated.ranks[20].received[2]);
    for (const std::optional<Error>& error : network.run(simulated.calls)) {
      ASSERT_TRUE(error);
      ASSERT_THAT(error->ranks(), testing::Contains(20)) << error->what();
    }
  }
}

}  // namespace
}  // namespace tutti::test
