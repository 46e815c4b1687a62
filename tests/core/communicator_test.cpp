#include <sys/resource.h>

#include <array>
#include <numeric>

#include <gtest/gtest.h>

#include "core/comm/fused_update.h"
#include "tests/backends/bare_job.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

template <class Range>
constexpr bool kIsAccepted =
    requires(Communicator world) { world.all_reduce_async(std::declval<Range>()); };
static_assert(kIsAccepted<std::vector<float>&> && kIsAccepted<std::span<float>> &&
              kIsAccepted<Buffer<int>&>);
static_assert(!kIsAccepted<std::vector<float>> && !kIsAccepted<Buffer<int>>, "owning temporaries");
static_assert(!kIsAccepted<const std::vector<float>&> && !kIsAccepted<std::vector<short>&>);
static_assert(!std::is_copy_constructible_v<Work> && !std::is_copy_constructible_v<Buffer<int>>);

TEST(View, KnowsItsTypeAndBounds) {
  std::array<std::int64_t, 4> values = {1, 2, 3, 4};
  const View view = values;
  EXPECT_EQ(view.dtype(), DType::Int64);
  EXPECT_EQ(view.slice(1, 2).as<std::int64_t>().back(), 3);
  expect_error(ErrorKind::InvalidArgument, {"does not fit"}, [&] { view.slice(3, 2); });
  expect_error(ErrorKind::InvalidArgument, {"int64", "float32"}, [&] { view.as<float>(); });
}

TEST(Arguments, BadOnesAreRefusedAndHarmNothing) {
  on_ranks(2, [](Communicator& world) {
    std::vector<float> four(4, 1);
    std::vector<float> five(5);
    std::vector<int> integers(8);
    const std::vector<std::size_t> counts = {1, 2};
    const auto expect_refusal = [](std::string_view words, const std::function<void()>& call) {
      expect_error(ErrorKind::InvalidArgument, {words}, call);
    };
    expect_refusal("works on bits", [&] { world.all_reduce(four, Op::Xor); });
    expect_refusal("no rank 2", [&] { world.broadcast(four, 2); });
    expect_refusal("no rank -1", [&] { world.send(four, -1); });
    expect_refusal("has 5 elements, but needs 8", [&] { world.all_gather(four, five); });
    expect_refusal("has 5 elements, but needs 8", [&] { world.reduce_scatter(five, four); });
    expect_refusal("the output int32", [&] { world.all_gather(four, integers); });
    expect_refusal("overlap", [&] { world.all_to_all(four, four); });
    expect_refusal("overlap", [&] { world.all_gather(std::span(four).subspan(1, 2), four); });
    expect_refusal("equal blocks",
                   [&] { world.all_to_all(std::span(four).first(3), std::span(five).first(3)); });
    expect_refusal("add up to 3", [&] { world.all_gather_uneven(four, five, counts); });
    expect_refusal("each of the 2 ranks", [&] { world.all_gather_uneven(four, five, {}); });
    expect_refusal("null pointer", [&] { world.all_reduce(View(nullptr, 3, DType::Int8)); });
    expect_refusal("Check the count", [&] { world.all_reduce(View(four.data(), SIZE_MAX)); });
    expect_refusal("Check the count", [&] { world.allocate<double>(SIZE_MAX / 4); });
    expect_refusal("timeout", [&] { world.barrier({.timeout = Seconds(0)}); });
    world.all_reduce(four);
    EXPECT_EQ(four, std::vector<float>(4, 2));
  });
}

TEST(Lifetime, CloseFinishesPendingWorkAndIsRepeatable) {
  on_ranks(2, [](Communicator& world) {
    Buffer<int> data = world.allocate<int>(100'000);
    data[99'999] = 21;
    Work work = world.all_reduce_async(data);
    world.close();
    world.close();
    EXPECT_TRUE(work.test());
    EXPECT_EQ(data[99'999], 42);
    EXPECT_EQ(world.size(), 2);
    expect_error(ErrorKind::InvalidState, {"closed"}, [&] { world.barrier(); });
  });
}

TEST(Lifetime, DroppedWorkIsWaitedFor) {
  on_ranks(3, [](Communicator& world) {
    std::vector<int> first(100'000, 1);
    std::vector<int> second(100'000, 2);
    {
      Work work = world.all_reduce_async(first);
      work = world.all_reduce_async(second);
      EXPECT_EQ(first.back(), 3);
    }
    EXPECT_EQ(second.back(), 6);
  });
}

TEST(Lifetime, AnAsyncCallWaitsForNoPeer) {
  for (const char* backend : {"shm", "tcp"}) {
    on_ranks(2,
             [](Communicator& world) {
               std::vector<int> data(1 << 20, 1);
               std::vector<int> go(1);
               if (world.rank() == 1) world.receive(go, 0);
               Work work = world.all_reduce_async(data);
               if (world.rank() == 0) {
                 EXPECT_FALSE(work.test());
                 world.send(go, 1);
               }
               work.wait();
               EXPECT_EQ(data.back(), 2);
             },
             {.backend = backend});
  }
}

TEST(ZeroCopy, APeerWritesItsSliceWhileThisRankDoesNothing) {
  const Shared<int> stage;
  on_ranks(2, [&](Communicator& world) {
    const auto await = [&](int wanted) {
      EXPECT_TRUE(eventually([&] { return *stage == wanted; }));
    };
    Buffer<int> buffer = world.allocate<int>(300'000);
    std::fill(buffer.begin(), buffer.end(), 1);
    if (world.rank() == 1) await(1);
    Work work = world.all_reduce_async(buffer.slice(1000, 200'000));
    ++*stage;
    if (world.rank() == 0) {
      await(2);
      EXPECT_EQ(buffer[1000], 1);
      EXPECT_EQ(buffer[200'999], 2);
    }
    work.wait();
    EXPECT_EQ(std::count(buffer.begin(), buffer.end(), 2), 200'000);
  });
}

TEST(FusedUpdate, EqualsItsThreeSteps) {
  for (const char* backend : {"shm", "tcp"}) {
    on_ranks(3,
             [](Communicator& world) {
               for (const std::size_t count : {0, 3, 30'003}) {
                 Buffer<float> gradients = world.allocate<float>(count);
                 Buffer<float> weights = world.allocate<float>(count);
                 std::iota(gradients.begin(), gradients.end(), static_cast<float>(world.rank()));
                 std::size_t updated = 0;
                 detail::reduce_update_gather(world, gradients, weights, Op::Mean,
                                              [&](std::size_t first, std::span<const float> tile) {
                                                for (std::size_t i = 0; i < tile.size(); ++i)
                                                  weights[first + i] += 2 * tile[i];
                                                updated += tile.size();
                                              });
                 EXPECT_EQ(updated, count / 3);
                 for (std::size_t i = 0; i < count; ++i) ASSERT_EQ(weights[i], 2 * (i + 1));
               }
             },
             {.backend = backend});
  }
}

long peak_kilobytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

TEST(Scratch, DoesNotGrowWithTheMessage) {
  for (const char* backend : {"shm", "tcp"}) {
    on_ranks(2,
             [](Communicator& world) {
               std::vector<float> data(16 << 20);
               // Each part is touched by a short call first, since sanitizers keep memory for that.
               for (std::size_t first = 0; first < data.size(); first += 1 << 18)
                 world.all_reduce(std::span(data).subspan(first, 1 << 18));
               const long before = peak_kilobytes();
               world.all_reduce(data);
               world.reduce(data, 1);
               EXPECT_LT(peak_kilobytes() - before, 8 << 10);
             },
             {.backend = backend});
  }
}

}  // namespace
}  // namespace tutti::test
