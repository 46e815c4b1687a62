#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <limits>
#include <numeric>

#include <gtest/gtest.h>

#include "core/base/environment.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/trial.h"
#include "tests/support/errors.h"

namespace tutti::test {
namespace {

using enum CollectiveKind;

constexpr std::array kKinds = {AllReduce,       Reduce,         Broadcast, AllGather,
                               AllGatherUneven, Gather,         Scatter,   ReduceScatter,
                               AllToAll,        AllToAllUneven, Barrier};

/// Enough float32 elements to take every backend's path for large messages, in several chunks.
std::size_t large_count() {
  const auto chunk = detail::env_text("TUTTI_CHUNK_BYTES");
  return chunk ? std::stoul(*chunk) + 3 : 150'001;
}

/// Runs `call` on the device under test, on a copy of `values`, and returns what it makes of them.
template <class T, class Call>
std::vector<T> through(std::vector<T> values, Call call) {
  Arena arena(world(), values.size() * sizeof(T));
  call(arena.fill(values));
  const Bytes result = arena.read();
  std::copy(result.begin(), result.end(), reinterpret_cast<std::byte*>(values.data()));
  return values;
}

TEST(Collectives, EveryKindAtEveryCount) {
  const std::size_t size = world().size();
  std::uint64_t seed = 0;
  for (const CollectiveKind kind : kKinds) {
    for (const std::size_t count : {std::size_t{0}, std::size_t{1}, size - 1, 7 * size + 1,
                                    large_count() / 20, large_count()}) {
      for (const bool is_async : {false, true}) {
        ++seed;
        Trial(world(), {.kind = kind,
                        .count = count,
                        .root = static_cast<int>(seed / 2 % size),
                        .is_async = is_async,
                        .seed = seed})
            .check();
      }
    }
  }
}

TEST(Collectives, InPlaceAndInAllocatedMemory) {
  std::uint64_t seed = 0;
  for (const CollectiveKind kind : kKinds) {
    for (const Memory memory :
         {Memory::Ordinary, Memory::Allocated, Memory::AllocatedOnEvenRanks}) {
      for (const bool in_place : {false, true}) {
        for (const std::size_t count : {std::size_t{3}, large_count() / 2}) {
          ++seed;
          Trial(world(), {.kind = kind,
                          .count = count,
                          .root = static_cast<int>(seed / 3 % world().size()),
                          .memory = memory,
                          .is_async = seed % 3 == 0,
                          .in_place = in_place,
                          .seed = seed})
              .check();
        }
      }
    }
  }
}

TEST(Collectives, EveryTypeAndOperation) {
  std::uint64_t seed = 0;
  for (int type = 0; type <= static_cast<int>(DType::Bool); ++type) {
    for (int operation = 0; operation <= static_cast<int>(Op::Xor); ++operation) {
      Case call{.dtype = static_cast<DType>(type), .op = static_cast<Op>(operation)};
      if (!is_allowed(call.dtype, call.op)) continue;
      for (const std::size_t count : {std::size_t{5}, large_count() / size_of(call.dtype)}) {
        call.count = count;
        call.seed = ++seed;
        call.kind = std::array{AllReduce, Reduce, AllReduce, ReduceScatter, AllReduce}[seed % 5];
        call.memory = seed % 3 == 0 ? Memory::Allocated : Memory::Ordinary;
        Trial(world(), call).check();
      }
    }
  }
}

TEST(Collectives, ManyInFlightWaitedForInReverse) {
  std::deque<Trial> trials;
  for (std::uint64_t seed = 0; seed < 33; ++seed) {
    trials.emplace_back(world(), Case{.kind = kKinds[seed % kKinds.size()],
                                      .count = seed % 3 == 0 ? large_count() / 4 : seed,
                                      .is_async = true,
                                      .seed = seed});
  }
  for (; !trials.empty(); trials.pop_back()) trials.back().check();
}

TEST(Collectives, BlockingOnSomeRanksAndAsyncOnOthers) {
  for (const std::size_t count : {std::size_t{1}, large_count()})
    Trial(world(), {.count = count, .is_async = world().rank() % 2 == 0}).check();
}

TEST(Collectives, TestAloneDrivesACallToItsEnd) {
  const int size = world().size();
  const auto sums = through(std::vector(large_count(), world().rank() + 1), [](View data) {
    for (Work work = world().all_reduce_async(data); !work.test();) sched_yield();
  });
  EXPECT_EQ(sums, std::vector(large_count(), size * (size + 1) / 2));
}

TEST(Collectives, NanOnAnyRankWinsMinAndMax) {
  for (const Op op : {Op::Min, Op::Max}) {
    for (const std::size_t count : {std::size_t{64}, large_count()}) {
      std::vector<float> values(count, static_cast<float>(world().rank()));
      for (std::size_t i = 2 * world().rank(); i < count; i += 2 * world().size())
        values[i] = std::numeric_limits<float>::quiet_NaN();
      values = through(values, [&](View data) { world().all_reduce(data, op); });
      std::size_t wrong = 0;
      for (std::size_t i = 0; i < count; ++i) wrong += std::isnan(values[i]) != (i % 2 == 0);
      EXPECT_EQ(wrong, 0);
    }
  }
}

TEST(Collectives, Float16MeanDoesNotOverflow) {
  for (const std::size_t count : {std::size_t{1}, large_count()}) {
    const auto means = through(std::vector(count, float16(60000)),
                               [](View data) { world().all_reduce(data, Op::Mean); });
    EXPECT_EQ(std::count_if(means.begin(), means.end(),
                            [](float16 mean) { return static_cast<float>(mean) == 60000; }),
              count);
  }
}

TEST(Collectives, LossySumsAndMeans) {
  const int size = world().size();
  for (const Op op : {Op::Sum, Op::Mean}) {
    const auto results = through(std::vector(large_count(), bfloat16(2.0F)),
                                 [&](View data) { world().all_reduce(data, op, {.lossy = true}); });
    const auto parts = through(std::vector(large_count() * size, bfloat16(2.0F)), [&](View data) {
      world().reduce_scatter(data, data.slice(world().rank() * large_count(), large_count()), op,
                             {.lossy = true});
    });
    // The mean of a host's ranks may be rounded on its own.
    const float expected = op == Op::Sum ? 2.0F * size : 2.0F;
    const float tolerance = op == Op::Sum ? 0 : 0.05F;
    EXPECT_NEAR(static_cast<float>(results.back()), expected, tolerance);
    EXPECT_NEAR(static_cast<float>(parts[world().rank() * large_count()]), expected, tolerance);
  }
}

TEST(Collectives, ARefusedCallLeavesTheGroupUsable) {
  std::vector<int> values = {1};
  expect_error(ErrorKind::InvalidArgument, {"mean", "int32"},
               [&] { world().all_reduce(values, Op::Mean); });
  world().all_reduce(values);
  EXPECT_EQ(values[0], world().size());
}

TEST(Collectives, GathersStrings) {
  const auto text_of = [](int rank) {
    return std::string(rank % 3 * large_count() / 2, static_cast<char>(rank - 1));
  };
  std::vector<std::string> expected(world().size());
  for (int rank = 0; rank < world().size(); ++rank) expected[rank] = text_of(rank);
  EXPECT_TRUE(world().all_gather_strings(text_of(world().rank())) == expected);
  std::vector<std::string> gathered = {"stale"};
  world().all_gather_strings_async(text_of(world().rank()), gathered).wait();
  EXPECT_TRUE(gathered == expected);
}

TEST(Collectives, AllocatedMemoryStartsZeroed) {
  for (int round = 0; round < 2; ++round) {
    Buffer<int> buffer = world().allocate<int>(5000);
    EXPECT_EQ(std::count(buffer.begin(), buffer.end(), 0), 5000);
    std::fill(buffer.begin(), buffer.end(), 7);
  }
  EXPECT_TRUE(world().allocate<float>(0).empty());
}

TEST(Messages, PassAroundARingInOrder) {
  const int next = (world().rank() + 1) % world().size();
  const int previous = (world().rank() + world().size() - 1) % world().size();
  const auto message_from = [](int rank, std::size_t count) {
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), 1000 * rank + static_cast<int>(count));
    return values;
  };
  for (const std::size_t count :
       {std::size_t{0}, std::size_t{1}, std::size_t{1025}, 8 * large_count()}) {
    Arena outgoing(world(), count * sizeof(int));
    const std::vector<int> mine = message_from(world().rank(), count);
    const auto received = through(std::vector<int>(count), [&](View data) {
      Work sending = world().send_async(outgoing.fill(mine), next, {.tag = count});
      world().receive(data, previous, {.tag = count});
      sending.wait();
    });
    EXPECT_TRUE(received == message_from(previous, count)) << count;
  }
}

TEST(Messages, APendingReceiveHoldsUpNoCollective) {
  const int partner = world().size() - 1 - world().rank();
  for (const std::size_t count : {std::size_t{1}, large_count()}) {
    Arena outgoing(world(), count * sizeof(int));
    const std::vector<int> mine(count, world().rank());
    const auto theirs = through(std::vector(count, -1), [&](View data) {
      Work receiving = world().receive_async(data, partner);
      Trial(world(), {.count = 1}).check();
      Trial(world(), {.count = large_count()}).check();
      world().send(outgoing.fill(mine), partner);
      receiving.wait();
    });
    EXPECT_TRUE(theirs == std::vector(count, partner)) << count;
  }
}

TEST(Split, OrdersByKeyAndNests) {
  const int color = world().rank() % 2;
  const Communicator half = world().split(color, -world().rank());
  EXPECT_EQ(half.size(), (world().size() + 1 - color) / 2);
  std::vector<int> mine = {world().rank()};
  std::vector<int> members(half.size());
  half.all_gather(mine, members);
  EXPECT_EQ(members[half.rank()], world().rank());
  EXPECT_TRUE(std::is_sorted(members.rbegin(), members.rend()));
  Trial(half, {.count = large_count() + color, .op = Op::Mean, .memory = Memory::Allocated})
      .check();

  const Communicator single = half.split(half.rank());
  EXPECT_EQ(single.size(), 1);
  Trial(single, {.count = 9}).check();
  half.close();
}

TEST(Split, WaitingInOneGroupAdvancesTheOthers) {
  const Communicator twin = world().split(0);
  const Case call{.count = 4 * large_count(), .is_async = true};
  Trial first(twin, call);
  if (world().rank() % 2 == 0) first.check();  // Ends only if the odd ranks advance it from below.
  Trial(world(), call).check();
  first.check();
}

}  // namespace
}  // namespace tutti::test
