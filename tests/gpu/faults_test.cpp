// Failures while NCCL is at work: the same errors as on the CPU, and no wrong number in silence.
#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include <gtest/gtest.h>

#include "tests/gpu/gpus.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

/// Counts across forked ranks, whose own verdicts are lost when the job fails.
class Tally {
 public:
  Tally() = default;
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally() { munmap(count_, sizeof *count_); }

  void add_if_passing() const { *count_ += testing::Test::HasFailure() ? 0 : 1; }
  int count() const { return *count_; }

 private:
  std::atomic<int>* count_ =
      new (mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
          std::atomic<int>(0);
};

/// Expects `survivors` of the ranks to get through `body`, however the job as a whole ends.
void expect_survivors(int size, int survivors, const std::function<void(Communicator&)>& body) {
  const Tally tally;
  std::string ending;
  try {
    on_ranks(size,
             [&](Communicator& world) {
               body(world);
               tally.add_if_passing();
             },
             {.backend = "nccl"});
  } catch (const Error& error) {
    ending = error.what();
  }
  EXPECT_EQ(tally.count(), survivors) << ending;
}

TEST(NcclFaults, SurvivorsNameAKilledRank) {
  TUTTI_NEEDS_GPUS(3);
  for (const int healthy_calls : {0, 2}) {
    expect_survivors(3, 2, [&](Communicator& world) {
      const OnGpu<float> data({1, 2}, world.device());
      for (int call = 0; call < healthy_calls; ++call) world.all_reduce(data.view());
      data.read();
      world.barrier();
      if (world.rank() == 1) std::raise(SIGKILL);
      const Error error =
          expect_error(ErrorKind::RankLost, {"rank 1"}, [&] { world.all_reduce(data.view()); });
      EXPECT_EQ(error.ranks(), std::vector{1});
    });
  }
}

TEST(NcclFaults, RankThatLeavesEarlyIsNamedInEveryGroup) {
  TUTTI_NEEDS_GPUS(3);
  expect_survivors(3, 3, [](Communicator& world) {
    const Communicator twin = world.split(0);
    const OnGpu<float> first({1, 2}, world.device());
    const OnGpu<float> second({3, 4}, world.device());
    world.all_reduce(first.view());
    twin.all_reduce(second.view());
    second.read();
    if (world.rank() == 0) return;
    expect_error(ErrorKind::RankLost, {"rank 0"}, [&] {
      Work one = world.all_reduce_async(first.view());
      twin.all_reduce(second.view());
    });
  });
}

TEST(NcclFaults, LateRankIsNamedAtTheTimeout) {
  TUTTI_NEEDS_GPUS(2);
  const Tally timed_out;
  expect_survivors(2, 2, [&](Communicator& world) {
    const OnGpu<float> data({1, 2}, world.device());
    EXPECT_TRUE(world.rank() == 0 || eventually([&] { return timed_out.count() > 0; }));
    const Error error = expect_error(ErrorKind::Timeout, {"rank 1 did not arrive"}, [&] {
      world.all_reduce(data.view(), Op::Sum, {.timeout = Seconds(0.5)});
    });
    timed_out.add_if_passing();
    EXPECT_EQ(error.ranks(), std::vector{1});
  });
}

TEST(NcclFaults, RankLostAfterTheCallReturnedFailsTheNextWait) {
  TUTTI_NEEDS_SIMULATOR();
  expect_survivors(3, 2, [](Communicator& world) {
    const OnGpu<float> data({1, 2}, world.device());
    drive_alone(true);  // Rank 2 never waits for its GPU, which so never gets to the call.
    world.all_reduce(data.view());
    world.barrier();
    if (world.rank() == 2) std::raise(SIGKILL);
    expect_error(ErrorKind::RankLost, {"rank 2"}, [&] { data.read(); });
    expect_error(ErrorKind::RankLost, {"rank 2"}, [&] { world.barrier(); });
    EXPECT_EQ(OnGpu<float>({3}, world.device()).read(), std::vector<float>{3});
  });
}

TEST(NcclFaults, MismatchShowsBothCalls) {
  TUTTI_NEEDS_GPUS(3);
  expect_survivors(3, 3, [](Communicator& world) {
    const OnGpu<float> data({1, 2}, world.device());
    world.all_reduce(data.view());
    const Error error = expect_error(
        ErrorKind::Mismatch, {"float32[2], sum", "float32[2], product", "faults_test.cpp"},
        [&] { world.all_reduce(data.view(), world.rank() == 2 ? Op::Product : Op::Sum); });
    EXPECT_EQ(error.ranks(), std::vector{2});
  });
}

TEST(NcclFaults, CpuMemoryAgainstGpuMemoryIsAMismatch) {
  TUTTI_NEEDS_GPUS(2);
  expect_survivors(2, 2, [](Communicator& world) {
    std::vector<float> values = {1, 2};
    const OnGpu<float> data(values, world.device());
    expect_error(ErrorKind::Mismatch, {"GPU"},
                 [&] { world.all_reduce(world.rank() == 0 ? View(values) : data.view()); });
  });
}

TEST(NcclFaults, MessageThatNobodyReceivesTimesOutOnTheGpu) {
  TUTTI_NEEDS_SIMULATOR();  // The real one buffers small messages.
  expect_survivors(2, 2, [](Communicator& world) {
    const OnGpu<float> data({1, 2}, world.device());
    world.rank() == 0 ? world.send(data.view(), 1) : world.receive(data.view(), 0);
    data.read();
    const Error error = expect_error(ErrorKind::Timeout, {"GPU of rank 0", "send("}, [&] {
      if (world.rank() == 0) world.send(data.view(), 1, {.timeout = Seconds(2)});
      world.close();
    });
    EXPECT_EQ(error.ranks(), std::vector{1});
  });
}

TEST(NcclFaults, ErrorInsideNcclReachesEveryRank) {
  TUTTI_NEEDS_SIMULATOR();
  expect_survivors(3, 3, [](Communicator& world) {
    if (world.rank() == 1) setenv("TUTTI_SIMULATOR_FAILING_LAUNCH", "2", 1);
    const OnGpu<float> data({1, 2}, world.device());
    expect_error(ErrorKind::System, {"rank 1 failed on cuda:1", "network error"}, [&] {
      world.all_reduce(data.view());
      world.all_reduce(data.view());
      data.read();
    });
  });
}

}  // namespace
}  // namespace tutti::test
