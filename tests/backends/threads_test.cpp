// Several threads on one communicator.
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "tests/backends/bare_job.h"
#include "tests/support/errors.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

class Threads : public testing::TestWithParam<const char*> {
 protected:
  /// Two threads of rank 1 make these calls, of which the first blocks, since rank 0 makes none.
  void expect_collision(const BareJob::Body& first, const BareJob::Body& second,
                        std::initializer_list<std::string_view> words) const {
    BareJob job(2, {.backend = GetParam()});
    job.start_all([&](Communicator& world) {
      int never = 0;
      if (world.rank() == 0) return world.split(0).receive({&never, 1}, 0);
      const Communicator twin = world.split(0);
      const std::jthread other(
          [&] { expect_error(ErrorKind::InvalidState, words, [&] { first(world); }); });
      // A call that does not block must be repeated until the first is under way.
      while (true) second(world);
    });
    for (const int rank : {0, 1}) job[rank].expect_error(ErrorKind::InvalidState, {1}, words);
  }

  void on_two_ranks(const BareJob::Body& body) const { on_ranks(2, body, {.backend = GetParam()}); }
};
INSTANTIATE_TEST_SUITE_P(, Threads, testing::Values("shm", "tcp"),
                         [](const auto& test) { return test.param; });

TEST_P(Threads, TwoCallsAtOnceFailTheJobAndAreBothNamed) {
  std::vector<int> one(3);
  std::vector<int> two(5);
  const auto sum = [&](Communicator& world) { world.all_reduce(one, Op::Sum, {.site = {"a", 1}}); };
  expect_collision(
      sum, [](Communicator& world) { world.barrier({.site = {"b", 2}}); },
      {"two threads of rank 1", "all_reduce(int32[3], sum)  at a:1", "barrier()  at b:2"});
  expect_collision(sum, [](Communicator& world) { world.split(0); }, {"all_reduce(", "split("});
  expect_collision(sum, [](Communicator& world) { world.allocate<int>(7); },
                   {"all_reduce(", "allocate(int32[7]"});
  expect_collision(sum, [](Communicator& world) { world.close(); }, {"all_reduce(", "close("});
  expect_collision([&](Communicator& world) { world.receive(one, 0); },
                   [&](Communicator& world) { world.receive(two, 0); },
                   {"receive(int32[3], from 0)", "receive(int32[5], from 0)"});
}

TEST_P(Threads, AnAsyncCallCollidesWithABlockingOne) {
  std::vector<Work> started;
  expect_collision([](Communicator& world) { world.split(0); },
                   [&](Communicator& world) {
                     started.push_back(world.barrier_async());
                     std::this_thread::sleep_for(std::chrono::milliseconds(5));
                   },
                   {"split(", "barrier("});
}

TEST_P(Threads, OneStartsCallsWhileAnotherWaitsForThem) {
  on_two_ranks([](Communicator& world) {
    constexpr int kCalls = 100;
    std::vector<std::vector<int>> data(kCalls);
    std::vector<std::promise<Work>> started(kCalls);
    auto waiter = std::async(std::launch::async, [&] {
      for (int call = 0; call < kCalls; ++call) {
        started[call].get_future().get().wait();
        EXPECT_EQ(data[call].back(), 2 * call);
      }
    });
    for (int call = 0; call < kCalls; ++call) {
      data[call].assign(1 + 100 * call, call);
      started[call].set_value(world.all_reduce_async(data[call]));
    }
    waiter.get();
  });
}

TEST_P(Threads, MayTakeTurnsUnderALock) {
  on_two_ranks([](Communicator& world) {
    std::mutex mutex;
    int calls = 0;
    const auto work = [&] {
      for (int round = 0; round < 100; ++round) {
        std::unique_lock lock(mutex);
        const int call = calls++;
        std::vector<int> data(5000, call);
        world.all_reduce(data);
        Work again = world.all_reduce_async(data);
        lock.unlock();
        again.wait();
        EXPECT_EQ(data.back(), 4 * call);
      }
    };
    auto other = std::async(std::launch::async, work);
    work();
    other.get();
  });
}

TEST_P(Threads, MessagesMayGoBesideAnotherThreadsCollectives) {
  on_two_ranks([](Communicator& world) {
    constexpr int kMessages = 200;
    auto sender = std::async(std::launch::async, [&] {
      for (int message = 0; message < kMessages && world.rank() == 0; ++message) {
        world.send({&message, 1}, 1);
      }
    });
    for (int round = 0; round < 5; ++round) sum_ranks(world);
    sender.get();
    for (int expected = 0; expected < kMessages && world.rank() == 1; ++expected) {
      int message = -1;
      world.receive({&message, 1}, 0);
      EXPECT_EQ(message, expected);
    }
    world.close();
  });
}

}  // namespace
}  // namespace tutti::test
