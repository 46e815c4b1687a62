// Ways to wait for a call, and not to.
#include <atomic>
#include <cmath>
#include <future>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "core/base/interruption.h"
#include "tests/backends/each_path.h"
#include "tests/support/errors.h"

namespace tutti::test {
namespace {

class Waiting : public OnEachPath {};
INSTANTIATE_TEST_SUITE_P(, Waiting, kPaths, [](const auto& test) { return test.param; });

void await_flag(const std::atomic<bool>& flag) {
  while (!flag) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

/// Gives the text of the call's failure, or nothing, without a call of Tutti's.
std::future<std::string> outcome_of(Work& work) {
  const auto promise = std::make_shared<std::promise<std::string>>();
  work.on_done([promise](const Error* failure) {
    promise->set_value(failure != nullptr ? failure->what() : "");
  });
  return promise->get_future();
}

TEST_P(Waiting, ALimitEndsTheWaitButNotTheCall) {
  BareJob job = make_job(2);
  job.start_all([](Communicator& world) {
    int mine = world.rank();
    int theirs = -1;
    Work work = world.receive_async({&theirs, 1}, 1 - mine);
    // Both wait for each other for long enough to be found out, had they no limit.
    for (const double limit : {-1.0, 0.0, 0.7}) EXPECT_FALSE(work.wait_for(Seconds(limit)));
    expect_error(ErrorKind::InvalidArgument, {"not a number"},
                 [&] { work.wait_for(Seconds(NAN)); });
    world.barrier();
    world.send({&mine, 1}, 1 - mine);
    EXPECT_TRUE(work.wait_for(Seconds(INFINITY)));
    EXPECT_EQ(theirs, 1 - mine);
    EXPECT_TRUE(work.wait_for(Seconds(0)));
  });
  job.expect_success();
}

TEST_P(Waiting, ShortWaitsAddUpToTheTimeout) {
  BareJob job = make_job(2);
  job.start_all([](Communicator& world) {
    if (world.rank() == 1) return (void)pause();
    Work work = world.barrier_async({.timeout = Seconds(0.3)});
    while (!work.wait_for(Seconds(0.01))) {
    }
  });
  job[0].expect_error(ErrorKind::Timeout, {1});
}

TEST_P(Waiting, ACallInTheBackgroundNeedsNoHelpFromItsCaller) {
  const Shared<bool> has_arrived;
  BareJob job = make_job(3);
  job.start_all([&](Communicator& world) {
    std::vector<int> data(4 << 20, world.rank() + 5);
    if (world.rank() == 0) {
      const Work work = world.send_async(data, 1, {.background = true});
      await_flag(*has_arrived);
    } else if (world.rank() == 1) {
      world.receive(data, 0);
      EXPECT_EQ(data.back(), 5);
      *has_arrived = true;
    }
    sum_ranks(world);
  });
  job.expect_success();
}

TEST_P(Waiting, EachCallbackRunsOnceWhetherItComesEarlyOrLate) {
  BareJob job = make_job(3);
  job.start_all([](Communicator& world) {
    for (int round = 0; round < 200; ++round) {
      std::vector<int> data(1 + round * round, round);
      Work work = world.all_reduce_async(data);
      if (round % 3 == 1) work.test();
      if (round % 3 == 2) work.wait();
      EXPECT_EQ(outcome_of(work).get(), "");
      EXPECT_EQ(data.back(), 3 * round);
      if (round % 3 == 0)
        expect_error(ErrorKind::InvalidState, {"has a callback"}, [&] { outcome_of(work); });
    }
  });
  job.expect_success();
}

TEST_P(Waiting, ACallbackHearsOfATimeoutThatNobodyWaitsOut) {
  BareJob job = make_job(2, {.timeout = Seconds(60)});
  job.start_all([](Communicator& world) {
    if (world.rank() == 1) return (void)pause();
    Work first = world.barrier_async({.timeout = Seconds(0.3)});
    Work second = world.barrier_async();
    const std::string early = outcome_of(second).get();
    if (early.find("within 0.3 s") != std::string::npos && outcome_of(first).get() == early)
      second.wait();
  });
  job[0].expect_error(ErrorKind::Timeout, {1});
}

TEST_P(Waiting, ACallbackThatThrowsFailsTheJob) {
  const Shared<bool> is_set;
  BareJob job = make_job(2);
  job.start_all([&](Communicator& world) {
    if (world.rank() == 1) await_flag(*is_set);
    Work work = world.barrier_async();
    if (world.rank() == 0) work.on_done([](const Error*) { throw std::runtime_error("oops"); });
    *is_set = true;
    work.wait();
    world.barrier();
  });
  job[1].expect_error(ErrorKind::System, {0}, {"callback", "oops"});
}

TEST_P(Waiting, OneThreadsWaitDoesNotHoldUpAnothersCalls) {
  BareJob job = make_job(2);
  job.start_all([](Communicator& world) {
    int value = 9 * world.rank();
    std::future<void> receiver;
    if (world.rank() == 0) {
      receiver = std::async(std::launch::async, [&] { world.receive({&value, 1}, 1); });
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    sum_ranks(world);
    world.rank() == 0 ? receiver.get() : world.send({&value, 1}, 0);
    EXPECT_EQ(value, 9);
  });
  job.expect_success();
}

TEST_P(Waiting, AnInterruptionTellsTheOtherRanksWhere) {
  BareJob job = make_job(2);
  job.start_all([](Communicator& world) {
    int never = 0;
    if (world.rank() == 1) world.receive_any({&never, 1});
    const detail::Interruptible interruptible([] { return true; });
    world.barrier({.site = {"train.py", 4}});
  });
  for (const int rank : {0, 1})
    job[rank].expect_error(ErrorKind::Aborted, {0}, {"barrier()  at train.py:4", "interrupted"});
}

}  // namespace
}  // namespace tutti::test
