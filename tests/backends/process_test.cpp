// Living in a process that has a life of its own: signals, forks, threads, and many starts.
#include "tests/support/process.h"

#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include <gtest/gtest.h>

#include "tests/backends/bare_job.h"
#include "tests/support/errors.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

class Host : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, Host, testing::Values("shm", "tcp"),
                         [](const auto& test) { return test.param; });

std::atomic<int> alarms = 0;

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> handlers;
  for (int number = 1; number < 32; ++number) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

TEST_P(Host, SignalsInterruptSystemCallsAndKeepTheirHandlers) {
  BareJob job(3, {.backend = GetParam()});
  std::vector<void (*)(int)> handlers;
  job.start_all(
      [&](Communicator& world) {
        for (int round = 0; round < 12; ++round) {
          if (world.rank() == round % 3) std::this_thread::sleep_until(Clock::now() + 8ms);
          sum_ranks(world);
          world.barrier_async().wait();
        }
        EXPECT_EQ(world.split(0).allocate<float>(1 << 22)[5], 0);
        EXPECT_GT(alarms, 0);
        EXPECT_EQ(signal_handlers(), handlers);
      },
      [&](InitOptions&) {
        struct sigaction action{};  // Without SA_RESTART.
        action.sa_handler = [](int) { ++alarms; };
        sigaction(SIGALRM, &action, nullptr);
        const itimerval often{{0, 300}, {0, 300}};
        setitimer(ITIMER_REAL, &often, nullptr);
        handlers = signal_handlers();
      });
  job.expect_success();
}

TEST_P(Host, SendingToADeadRankRaisesNoSigpipe) {
  BareJob job(2, {.backend = GetParam()});
  job.start_all([](Communicator& world) {
    std::vector<char> data(16 << 20);
    if (world.rank() == 0) return world.send(data, 1);
    std::this_thread::sleep_for(50ms);
    raise(SIGKILL);
  });
  job[0].expect_error(ErrorKind::RankLost, {1});
}

TEST_P(Host, AForkedChildMayUnwindAndExit) {
  BareJob job(2, {.backend = GetParam()});
  job.start_all([](Communicator& world) {
    std::vector<int> data = {1};
    Work pending = world.all_reduce_async(data);
    const pid_t child = fork();
    if (child == 0) {
      expect_error(ErrorKind::InvalidState, {"forked child"}, [&] { world.barrier(); });
      return;  // Runs the destructors of the work and the communicator.
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    pending.wait();
    EXPECT_EQ(data[0], 2);
    sum_ranks(world);
  });
  job.expect_success();
}

TEST_P(Host, ThreadsUseGroupsOfTheirOwnAtOnce) {
  on_ranks(2,
           [](Communicator& world) {
             Communicator twin = world.split(0);
             const auto work = [](Communicator& group) {
               for (int round = 0; round < 200; ++round) {
                 std::vector<int> data(round * 100 + 1, round);
                 group.all_reduce_async(data).wait();
                 group.all_reduce(data);
                 EXPECT_EQ(data.back(), 4 * round);
               }
             };
             std::thread other(work, std::ref(twin));
             work(world);
             other.join();
           },
           {.backend = GetParam()});
}

TEST(Progress, ANetworkCallEndsWhileItsCallerIsBusy) {
  const Shared<bool> is_done;
  on_ranks(2,
           [&](Communicator& world) {
             std::vector<float> data(4 << 20, 1);
             Work work = world.all_reduce_async(data);
             if (world.rank() == 0) {
               EXPECT_TRUE(eventually([&] { return (*is_done).load(); }));
             }
             work.wait();
             *is_done = true;
             EXPECT_EQ(data.back(), 2);
           },
           {.backend = "tcp"});
}

long count_entries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

long count_shared_mappings() {
  std::ifstream maps("/proc/self/maps");
  long count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find("memfd:tutti") != std::string::npos;
  return count;
}

TEST_P(Host, TwoHundredStartsLeakNothing) {
  const BareJob job(3, {.backend = GetParam()});
  std::deque<Fork> ranks;
  for (int rank = 0; rank < 3; ++rank) {
    ranks.emplace_back([&] {
      std::mt19937 random(rank);
      const auto dawdle = [&] { std::this_thread::sleep_for(random() % 2000 * 1us); };
      const long descriptors = count_entries("/proc/self/fd");
      for (int round = 0; round < 200; ++round) {
        dawdle();
        const Communicator world = init(job.options_of(rank));
        EXPECT_EQ(world.size(), 3);
        EXPECT_EQ(count_shared_mappings(), world.backend() == "shm" ? 1 : 0);
        dawdle();
        world.barrier();
        if (round % 4 == 0) world.close();
        dawdle();
      }
      EXPECT_EQ(count_entries("/proc/self/fd"), descriptors);
      EXPECT_EQ(count_shared_mappings(), 0);
    });
  }
  for (Fork& rank : ranks) rank.expect_success();
}

TEST(Spawn, RethrowsTheFirstFailure) {
  const auto failing_on_rank_2 = [](const std::function<void()>& fate) {
    return [=] {
      spawn(4, [&](Communicator& world) {
        if (world.rank() == 2) fate();
        world.barrier();
      });
    };
  };
  const std::vector rank_2 = {2};
  EXPECT_EQ(expect_error(ErrorKind::Aborted, {"rank 2 threw: bad batch"},
                         failing_on_rank_2([] { throw std::runtime_error("bad batch"); }))
                .ranks(),
            rank_2);
  EXPECT_EQ(expect_error(ErrorKind::Io, {"disk full"},
                         failing_on_rank_2([] { throw Error(ErrorKind::Io, "disk full"); }))
                .ranks(),
            rank_2);
  EXPECT_EQ(expect_error(ErrorKind::RankLost, {"rank 2 was killed by signal 9"},
                         failing_on_rank_2([] { raise(SIGKILL); }))
                .ranks(),
            rank_2);
  EXPECT_EQ(expect_error(ErrorKind::RankLost, {"rank 2 exited with status 3"},
                         failing_on_rank_2([] { _exit(3); }))
                .ranks(),
            rank_2);
  expect_error(ErrorKind::InvalidArgument, {"0 ranks"}, [] { spawn(0, sum_ranks); });
}

TEST(Spawn, RethrowsTheCauseAlthoughItsUnwindingIsSlow) {
  expect_error(ErrorKind::Aborted, {"bad batch"}, [] {
    spawn(2, [](Communicator& world) {
      if (world.rank() == 0) return world.barrier();
      const std::shared_ptr<void> slow(nullptr, [](void*) { std::this_thread::sleep_for(400ms); });
      int data = 0;
      const Work work = world.receive_async({&data, 1}, 0);
      throw std::runtime_error("bad batch");
    });
  });
}

TEST(Spawn, SeesADeathAlthoughChildrenAreIgnored) {
  Fork([] {
    signal(SIGCHLD, SIG_IGN);
    spawn(2, sum_ranks);
    spawn(2, [](Communicator& world) {
      world.barrier();
      if (world.rank() == 1) raise(SIGKILL);
    });
  }).expect_error(ErrorKind::RankLost, {1});
}

TEST(Progress, WaitingInOneJobAdvancesAnother) {
  on_ranks(2, [](Communicator& world) {
    const Communicator other =
        init({.rank = world.rank(), .size = 2, .all_gather = [&](const std::string& mine) {
                return world.all_gather_strings(mine);
              }});
    std::vector<float> data(1 << 20, 1);
    Work work = world.all_reduce_async(data);
    if (world.rank() == 1) work.wait();
    other.barrier();
    work.wait();
    EXPECT_EQ(data.back(), 2);
  });
}

TEST(Spawn, EndsRanksThatIgnoreAFailure) {
  expect_error(ErrorKind::Aborted, {"rank 0"}, [] {
    spawn(2, [](Communicator& world) {
      if (world.rank() == 0) throw std::runtime_error("stop");
      pause();
    });
  });
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a child is left";
}

}  // namespace
}  // namespace tutti::test
