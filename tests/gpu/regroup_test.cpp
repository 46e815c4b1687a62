// An elastic job's generation ends while NCCL still has calls that have returned.
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <string>
#include <thread>

#include <gtest/gtest.h>

#include <tutti/comm.h>
#include <tutti/elastic.h>

#include "tests/gpu/gpus.h"
#include "tests/support/errors.h"
#include "tests/support/launch.h"
#include "tests/support/process.h"

namespace tutti::test {
namespace {

/// `spawn` refuses elastic jobs, so tutti-run starts the current test again on three ranks.
void on_elastic_ranks(int survivors, const std::function<void(Communicator&)>& body) {
  if (std::getenv("REGROUP_TEST_RANK") != nullptr) {
    Communicator world = init({.backend = "nccl", .timeout = Seconds(60)});
    ASSERT_EQ(world.size(), 3);
    body(world);
    EXPECT_EQ(world.size(), survivors);
    return world.close();
  }
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  Words command = tutti_run(3);
  command.insert(command.end(),
                 {"--min-ranks", std::to_string(survivors),
                  std::filesystem::read_symlink("/proc/self/exe").string(),
                  std::string("--gtest_filter=") + test.test_suite_name() + '.' + test.name()});
  const Finished job = run(command, {{"REGROUP_TEST_RANK", "1"}});
  int passed = 0;
  for (const std::string& line : lines_of(job.out)) passed += line.ends_with("] 1 test.") ? 1 : 0;
  EXPECT_EQ(job.status, 0);
  EXPECT_EQ(passed, survivors) << job.out << job.err;
}

TEST(Regroup, FinishesTheCallsThatHaveReturned) {
  TUTTI_NEEDS_SIMULATOR();
  on_elastic_ranks(3, [](Communicator& world) {
    const Communicator twin = world.split(0);
    const OnGpu<int> data({1}, world.device());
    drive_alone(true);  // The GPUs stand still, for longer than an abort takes.
    world.all_reduce(data.view());
    twin.all_reduce(data.view());
    const std::jthread later([] {
      usleep(500'000);
      drive_alone(false);
    });
    world = world.regroup();
    EXPECT_EQ(data.read()[0], 9);
  });
}

TEST(Regroup, LeavesNoFailureForTheNextGeneration) {
  TUTTI_NEEDS_SIMULATOR();
  on_elastic_ranks(2, [](Communicator& world) {
    const Communicator twin = world.split(0);
    const OnGpu<float> lost({1, 2}, world.device());
    drive_alone(true);  // Rank 2 never waits for its GPU, which so never gets to the calls.
    world.all_reduce(lost.view());
    twin.all_reduce(lost.view());
    expect_error(ErrorKind::RankLost, {"rank 2"}, [&] {
      world.barrier();
      if (world.rank() == 2) std::raise(SIGKILL);
      world.barrier();
    });
    drive_alone(false);
    world = world.regroup();
    const OnGpu<float> data({1, 2}, world.device());
    world.all_reduce(data.view());
    EXPECT_EQ(data.read(), (std::vector<float>{2, 4}));
  });
}

TEST(Regroup, ALossWhileACommitWaitsForTheGpuLeavesTheLastSnapshotWhole) {
  TUTTI_NEEDS_SIMULATOR();
  on_elastic_ranks(2, [](Communicator& world) {
    run_elastic(world, [&](Elastic& job) {
      std::int64_t step = 0;
      std::string text = "first";
      const OnGpu<int> data({1}, world.device());
      Checkpoint checkpoint(world);
      checkpoint.add("step", step);
      checkpoint.add("text", text);
      checkpoint.add("data", data.view());
      if (job.restore(checkpoint)) {
        EXPECT_EQ(step, 0);
        EXPECT_EQ(text, "first");
        EXPECT_EQ(data.read()[0], 1);
        return;
      }
      job.commit(checkpoint);  // The first two commits always take a snapshot.

      drive_alone(true);  // Rank 2 never waits for its GPU, which so never gets to the call.
      world.all_reduce(data.view());
      step = 1;
      text = "second";
      try {
        world.barrier();
        if (world.rank() == 2) {
          usleep(300'000);
          std::raise(SIGKILL);
        }
        job.commit(checkpoint);
        ADD_FAILURE() << "the commit did not wait for the GPU";
      } catch (const Error&) {
        drive_alone(false);
        throw;
      }
    });
  });
}

}  // namespace
}  // namespace tutti::test
