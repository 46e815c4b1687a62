// Ranks that die, leave, freeze or dawdle.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include <gtest/gtest.h>

#include "tests/backends/each_path.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

class LostRank : public OnEachPath {
 protected:
  /// Rank 1 of 3 meets its `fate` while the others are in `call`. They must name it within 1 s.
  void expect_named(const BareJob::Body& fate, const BareJob::Body& call, std::string_view word,
                    ErrorKind kind = ErrorKind::RankLost) {
    BareJob job = make_job(3);
    job.start_all([&](Communicator& world) {
      world.barrier();
      if (world.rank() != 1) return call(world);
      *fault_time = Clock::now();
      fate(world);
    });
    expect_named_in_time(job, word, kind);
  }

  void expect_named_in_time(BareJob& job, std::string_view word,
                            ErrorKind kind = ErrorKind::RankLost) {
    for (const int survivor : {0, 2}) {
      const Outcome outcome = job[survivor].expect_error(kind, {1}, {"rank 1", word});
      EXPECT_LT(outcome.ended_at - (*fault_time).load(), 1s);
    }
  }

  Shared<Clock::time_point> fault_time;
};

INSTANTIATE_TEST_SUITE_P(, LostRank, kPaths, [](const auto& test) { return test.param; });

void die(Communicator& /*world*/) { raise(SIGKILL); }

void wait_for_pending_work(Communicator& world) {
  std::vector<float> first(10);
  std::vector<float> second(500'000);
  Work one = world.all_reduce_async(first);
  Work two = world.all_reduce_async(second);
  expect_error(ErrorKind::RankLost, {"rank 1"}, [&] { two.wait(); });
  one.wait();
}

TEST_P(LostRank, Killed) {
  expect_named(die, sum_ranks, "died");
  expect_named(die, wait_for_pending_work, "died");
  expect_named(
      die,
      [](Communicator& world) {
        for (Work work = world.barrier_async(); !work.test();) sched_yield();
      },
      "died");
  expect_named(die, [](Communicator& world) { world.split(0); }, "died");
}

TEST_P(LostRank, Throws) {
  expect_named([](Communicator&) { throw std::runtime_error("bad batch"); }, sum_ranks,
               "left with an exception");
}

TEST_P(LostRank, ThrowsWithWorkPending) {
  const auto throw_past_work = [](Communicator& world) {
    std::vector<int> data(1);
    const Work work = world.receive_async(data, 0);
    throw std::runtime_error("bad batch");
  };
  expect_named(throw_past_work, sum_ranks, "threw an exception", ErrorKind::Aborted);
}

TEST_P(LostRank, Aborts) {
  expect_named([](Communicator& world) { world.abort("no data"); }, sum_ranks, "no data",
               ErrorKind::Aborted);
}

TEST_P(LostRank, ReturnsEarly) {
  const auto leave = [](Communicator&) {};
  expect_named(leave, sum_ranks, "all_reduce(int32[200000], sum)");
  expect_named(leave, wait_for_pending_work, "left");
  expect_named(
      leave,
      [](Communicator& world) {
        std::vector<int> data(1);
        world.receive(data, 1);
      },
      "receive(");
  expect_named(
      leave,
      [](Communicator& world) {
        for (const int message = 0;; std::this_thread::sleep_for(20ms))
          world.send({&message, 1}, 1);
      },
      "send(");
  expect_named([](Communicator&) { std::exit(0); }, sum_ranks, "exited");
}

TEST_P(LostRank, KilledInTheMiddleOfATransfer) {
  for (const bool is_allocated : {false, true}) {
    BareJob job = make_job(3);
    const Shared<int> rounds;
    job.start_all([&](Communicator& world) {
      std::vector<float> ordinary(1 << 21);
      Buffer<float> allocated = world.allocate<float>(ordinary.size());
      for (;; ++*rounds) world.all_reduce(is_allocated ? View(allocated) : View(ordinary));
    });
    ASSERT_TRUE(eventually([&] { return *rounds >= 9; }));
    *fault_time = Clock::now();
    kill(job[1].id(), SIGKILL);
    expect_named_in_time(job, "died");
  }
}

TEST_P(LostRank, KilledWhileItsForkedChildLivesOn) {
  const Shared<bool> is_over;
  const auto fork_and_die = [&](Communicator& world) {
    if (fork() != 0) die(world);
    _exit(eventually([&] { return (*is_over).load(); }) ? 0 : 1);
  };
  expect_named(fork_and_die, sum_ranks, "died");
  *is_over = true;
}

TEST_P(LostRank, IsNoLossOnceItHasDoneItsPart) {
  BareJob job = make_job(3);
  const Shared<bool> has_left;
  job.start_all([&](Communicator& world) {
    Communicator others = world.split(world.rank() == 1);
    std::vector<int> farewell = {world.rank()};
    if (world.rank() == 1) return world.send(farewell, 0);
    EXPECT_TRUE(eventually([&] { return (*has_left).load(); }));
    if (world.rank() == 0) world.receive(farewell, 1);
    EXPECT_EQ(farewell[0], world.rank() == 0 ? 1 : 2);
    sum_ranks(others);
  });
  job[1].expect_success();
  *has_left = true;
  job[0].expect_success();
  job[2].expect_success();
}

TEST_P(LostRank, Stopped) {
  BareJob job = make_job(3, {.heartbeat_timeout = 1s});
  job.start_all([&](Communicator& world) {
    world.barrier();
    if (world.rank() == 1) {
      *fault_time = Clock::now();
      raise(SIGSTOP);
    }
    sum_ranks(world);
  });
  for (const int survivor : {0, 2}) {
    const Outcome outcome =
        job[survivor].expect_error(ErrorKind::RankLost, {1}, {"silent for 1 s"});
    EXPECT_GT(outcome.ended_at - (*fault_time).load(), 500ms);
  }
  kill(job[1].id(), SIGCONT);
  job[1].expect_error(ErrorKind::RankLost, {1}, {"silent for 1 s"});
}

TEST(FrozenPeer, CannotWriteAfterTheCallHasThrown) {
  BareJob job(2, {.backend = "shm", .heartbeat_timeout = 1s});
  const Shared<int> stage;
  const auto reaches = [&](int wanted) {
    EXPECT_TRUE(eventually([&] { return *stage >= wanted; }));
  };
  job.start_all([&](Communicator& world) {
    Buffer<int> data = world.allocate<int>(100'000);
    if (world.rank() == 1) {
      std::fill(data.begin(), data.end(), 1);
      Work work = world.all_reduce_async(data);
      *stage = 1;
      raise(SIGSTOP);
      work.wait();  // Finds rank 0's header, and writes its slice to where rank 0's buffer was.
      return;
    }
    reaches(1);
    expect_error(ErrorKind::RankLost, {"rank 1"}, [&] { world.all_reduce(data); });
    std::fill(data.begin(), data.end(), 7);

    *stage = 2;
    reaches(3);
    EXPECT_EQ(std::count(data.begin(), data.end(), 7), data.size());
  });
  reaches(2);
  kill(job[1].id(), SIGCONT);
  job[1].wait();
  *stage = 3;
  job[0].expect_success();
}

TEST_P(LostRank, AWholeJobMayBeSuspended) {
  BareJob job = make_job(3, {.heartbeat_timeout = 1s});
  const Shared<int> stage;
  job.start_all([&](Communicator& world) {
    ++*stage;
    if (world.rank() == 1) {
      EXPECT_TRUE(eventually([&] { return *stage == 4; }));
    }
    sum_ranks(world);
  });
  ASSERT_TRUE(eventually([&] { return *stage == 3; }));
  for (int rank = 0; rank < 3; ++rank) kill(job[rank].id(), SIGSTOP);
  std::this_thread::sleep_for(2s);
  for (int rank = 0; rank < 3; ++rank) kill(job[rank].id(), SIGCONT);
  ++*stage;
  job.expect_success();
}

Seconds processor_time() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return Seconds(used.tv_sec + used.tv_nsec * 1e-9);
}

TEST_P(LostRank, LateGetsAWarningThenAnErrorAndCostsLittle) {
  BareJob job = make_job(4, {.heartbeat_timeout = 1s});
  job.start_all([](Communicator& world) {
    world.barrier();
    if (world.rank() == 2) pause();
    const Seconds before = processor_time();
    expect_error(ErrorKind::Timeout, {}, [&] { world.barrier({.timeout = 3s}); });
    EXPECT_LT(processor_time() - before, 0.05 * 3s);
    world.barrier();
  });
  for (const int rank : {0, 1, 3}) {
    const Outcome outcome = job[rank].expect_error(
        ErrorKind::Timeout, {2}, {"rank 2 did not arrive within 3 s", "barrier()"});
    EXPECT_EQ(outcome.log.find("warning: still waiting for rank 2") != std::string::npos, rank == 0)
        << outcome.log;
  }
}

TEST_P(LostRank, ADeadlockBetweenGroupsShowsWhereEachRankWaits) {
  BareJob job = make_job(2);
  job.start_all([](Communicator& world) {
    const Communicator twin = world.split(0);
    std::vector<int> data(1);
    if (world.rank() == 1) twin.receive(data, 0);
    world.barrier({.timeout = 2s});
  });
  for (const int rank : {0, 1}) {
    job[rank].expect_error(
        ErrorKind::Timeout, {1},
        {"rank 0 waits in barrier()", "rank 1 waits in receive(int32[1], from 0)"});
  }
}

}  // namespace
}  // namespace tutti::test
