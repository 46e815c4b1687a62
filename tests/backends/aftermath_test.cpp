// What a failure leaves behind: whom it blames, for what, and which memory stays shared.
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <numeric>
#include <sstream>
#include <thread>

#include <gtest/gtest.h>

#include <tutti/reducer.h>

#include "tests/backends/bare_job.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"

namespace tutti::test {
namespace {

bool is_shared(const void* address) {
  const auto wanted = reinterpret_cast<std::uintptr_t>(address);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::string permissions;
    std::istringstream(line) >> std::hex >> begin >> dash >> end >> permissions;
    if (begin <= wanted && wanted < end) return permissions.ends_with('s');
  }
  return false;
}

TEST(Aftermath, OnlyTheFailedCallsPagesBecomePrivate) {
  BareJob job(2, {.backend = "shm"});
  job.start_all([](Communicator& world) {
    constexpr std::size_t kFirst = 100'001;
    constexpr std::size_t kCount = 1'500'000;
    Buffer<int> data = world.allocate<int>(2'000'000);
    std::iota(data.begin(), data.end(), 0);
    expect_error(ErrorKind::Mismatch, {}, [&] {
      world.all_reduce(data.slice(kFirst, kCount), world.is_main() ? Op::Min : Op::Max);
    });
    EXPECT_TRUE(is_shared(&data[kFirst - 20'000]));
    EXPECT_FALSE(is_shared(&data[kFirst]));
    EXPECT_FALSE(is_shared(&data[kFirst + kCount - 1]));
    EXPECT_TRUE(is_shared(&data[kFirst + kCount + 20'000]));
    std::vector<int> before(data.size());
    std::iota(before.begin(), before.end(), 0);
    EXPECT_TRUE(std::equal(before.begin(), before.end(), data.begin()));
  });
  job.expect_success();
}

TEST(Aftermath, AnExceptionThatLeadsToAnotherCallIsTheCause) {
  BareJob job(3);
  job.start_all([](Communicator& world) {
    try {
      if (world.rank() == 1) throw std::bad_alloc();
      sum_ranks(world);
    } catch (const std::bad_alloc&) {
      world.close();
    }
  });
  for (const int rank : {0, 1, 2}) {
    job[rank].expect_error(ErrorKind::Aborted, {1},
                           {"rank 1 failed: out of memory", "close()", "all_reduce("});
  }
}

TEST(Aftermath, AnExceptionThatAllHandleIsNoCause) {
  BareJob job(3);
  job.start_all([](Communicator& world) {
    try {
      throw std::bad_alloc();
    } catch (const std::bad_alloc&) {
      world.barrier({.tag = world.rank() == 2 ? 1U : 0U});
    }
  });
  job[0].expect_error(ErrorKind::Mismatch, {2}, {"ranks disagree"});
}

TEST(Aftermath, ARankThatLeavesWithAnErrorPassesItOn) {
  for (const bool is_handled : {false, true}) {
    BareJob job(2);
    job.start_all([&](Communicator& world) {
      if (world.is_main()) return world.barrier();
      const auto refused = [&] { world.broadcast({}, 7); };
      if (!is_handled) refused();
      expect_error(ErrorKind::InvalidArgument, {}, refused);
      throw std::runtime_error("another matter");
    });
    job[0].expect_error(ErrorKind::RankLost, {1},
                        {is_handled ? "early return" : "The error of rank 1: ",
                         is_handled ? "left with an exception" : "there is no rank 7"});
  }
}

TEST(Aftermath, AChangedStaticGraphBlamesTheRankOfTheJob) {
  BareJob job(3);
  job.start_all([](Communicator& world) {
    const Communicator pair = world.split(world.is_main() ? 0 : 1);
    GradientReducer reducer(pair, {{.count = 4}, {.count = 4}}, {.static_graph = true});
    reducer.mark_ready(0);
    reducer.wait();
    world.barrier();
    reducer.mark_ready(world.rank() == 2 ? 1 : 0);
    reducer.wait();
    world.barrier();
  });
  job[2].expect_error(ErrorKind::InvalidState, {2}, {"rank 2 changed its use"});
  job[1].expect_error(ErrorKind::Aborted, {2}, {"rank 2 changed its use"});
}

TEST(Polling, RarelyDoesNotStretchATimeout) {
  BareJob job(2, {.backend = "shm"});
  job.start_all([](Communicator& world) {
    if (world.rank() == 1) pause();
    int polls = 0;
    expect_error(ErrorKind::Timeout, {"rank 1 did not arrive"}, [&] {
      Work work = world.barrier_async({.timeout = Seconds(1.2)});
      for (++polls; !work.test(); ++polls) std::this_thread::sleep_for(Seconds(2));
    });
    EXPECT_EQ(polls, 2);
  });
  job[0].expect_success();
}

TEST(Polling, AWaitAfterLongWorkGetsItsWholeTimeout) {
  BareJob job(2, {.backend = "shm"});
  const Shared<bool> is_about_to_wait;
  job.start_all([&](Communicator& world) {
    if (world.rank() == 1) {
      EXPECT_TRUE(eventually([&] { return (*is_about_to_wait).load(); }));
      std::this_thread::sleep_for(Seconds(0.05));
      return world.barrier();
    }
    Work work = world.barrier_async({.timeout = Seconds(2)});
    EXPECT_FALSE(work.test());
    std::this_thread::sleep_for(Seconds(2.1));
    *is_about_to_wait = true;
    work.wait();
  });
  job.expect_success();
}

}  // namespace
}  // namespace tutti::test
