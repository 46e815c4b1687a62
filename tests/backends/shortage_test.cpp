// Ranks that run out of memory, threads or processes.
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <new>
#include <thread>

#include <gtest/gtest.h>

#include "core/base/threads.h"
#include "tests/backends/bare_job.h"
#include "tests/support/errors.h"

namespace tutti::test {
namespace {

void set_limit(int resource, rlim_t value) {
  const rlimit limit{value, value};
  ASSERT_EQ(setrlimit(resource, &limit), 0);
}

TEST(Shortage, OfProcessesNamesTheLimit) {
  Fork([] {
    constexpr uid_t kNobody = 65534;
    if (getuid() == 0) {  // Root has no such limit.
      ASSERT_EQ(setuid(kNobody), 0);
    }
    set_limit(RLIMIT_NPROC, 1);
    expect_error(ErrorKind::Unavailable, {"cannot start rank 0", "may have 1 (`ulimit -u`)"},
                 [] { spawn(2, sum_ranks); });
    expect_error(ErrorKind::Unavailable, {"cannot start the thread idle", "`ulimit -u`"},
                 [] { detail::start_thread("idle", [] {}).join(); });
  }).expect_success();
}

}  // namespace
}  // namespace tutti::test

// Sanitizers bring an allocator of their own, and need terabytes of address space.
#ifndef TUTTI_TEST_SANITIZED

namespace {

/// Once it is used up, every allocation fails, on every thread.
std::atomic<std::int64_t> allocations_left = std::numeric_limits<std::int64_t>::max();

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t size) {
  void* memory = --allocations_left >= 0 ? std::malloc(size) : nullptr;
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}

namespace tutti::test {
namespace {

/// Leaves less address space than a thread's stack or a step of copying takes.
void use_up_address_space() {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  set_limit(RLIMIT_AS, pages * sysconf(_SC_PAGESIZE) + (1 << 20));
}

TEST(Shortage, OfRoomForTheProgressThreadReachesAllRanks) {
  BareJob job(2, {.backend = "tcp"});
  job.start_all([](Communicator& world) {
    if (world.rank() == 1) use_up_address_space();
    world.barrier_async().wait();
  });
  for (const int rank : {0, 1}) {
    job[rank].expect_error(ErrorKind::Unavailable, {1},
                           {"tutti-progress", "out of memory for its stack", "`ulimit -v`"});
  }
}

TEST(Shortage, OfRoomForAPrivateCopyIsReported) {
  BareJob job(2, {.backend = "shm"});
  job.start_all([](Communicator& world) {
    Buffer<int> data = world.allocate<int>(1 << 20);
    if (world.rank() == 1) use_up_address_space();
    world.all_reduce(data, world.is_main() ? Op::Min : Op::Max);
  });
  for (const int rank : {0, 1}) {
    const std::string log = job[rank].expect_error(ErrorKind::Mismatch, {0, 1}).log;
    EXPECT_EQ(log.find("may still write") != std::string::npos, rank == 1) << log;
  }
}

class Starved : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, Starved, testing::Values("shm", "tcp"),
                         [](const auto& test) { return test.param; });

TEST_P(Starved, AtAnyAllocationARankTellsWhy) {
  const Shared<bool> had_enough;
  int allowed = 0;
  for (; !*had_enough && !HasFailure(); ++allowed) {
    SCOPED_TRACE(allowed);
    BareJob job(2, {.backend = GetParam()});
    job.start_all([&](Communicator& world) {
      std::vector<int> data(100'000, 1);
      std::vector<std::string> texts;
      if (world.rank() == 1) allocations_left = allowed;
      try {
        const Communicator group = std::move(world);  // Leaving must work without memory, too.
        Work sum = group.all_reduce_async(data);
        group.all_gather_strings_async("text", texts).wait();
        group.is_main() ? group.send(data, 1) : group.receive(data, 0);
        group.barrier();
        if (group.rank() == 1) *had_enough = allocations_left.exchange(1 << 30) >= 0;
        group.barrier();
      } catch (const std::bad_alloc&) {
        allocations_left = 1 << 30;
      }
    });
    const Outcome starved = job[1].wait();
    EXPECT_EQ(starved.status, 0) << starved.log;
    if (*had_enough) {
      job[0].expect_success();
    } else {
      job[0].expect_error(ErrorKind::Unavailable, {1}, {"rank 1", "out of memory"});
    }
  }
  EXPECT_GT(allowed, 5);
}

TEST(Shortage, OfMemoryInASmallCallThatWaitsForNobodyReachesAllRanks) {
  const Shared<bool> has_posted;
  BareJob job(2, {.backend = "shm"});
  job.start_all([&](Communicator& world) {
    const std::array input = {1, 2};
    std::array output = {0};
    if (world.is_main()) {
      Work work = world.reduce_scatter_async(input, output);
      work.test();
      *has_posted = true;
      work.wait();
      return world.barrier();
    }
    while (!*has_posted) std::this_thread::yield();
    allocations_left = 0;
    EXPECT_THROW(world.reduce_scatter(input, output), std::bad_alloc);
    allocations_left = 1 << 30;
  });
  job[1].expect_success();
  job[0].expect_error(ErrorKind::Unavailable, {1}, {"rank 1", "out of memory"});
}

TEST(Shortage, OfMemoryAtTheProgressThreadsFirstSleepIsAnError) {
  const Shared<bool> had_enough;
  for (int allowed = 0; !*had_enough && !HasFailure(); ++allowed) {
    SCOPED_TRACE(allowed);
    BareJob job(2, {.backend = "tcp"});
    job.start_all([&](Communicator& world) {
      std::array value = {0};
      if (world.is_main()) {
        world.barrier();
        return world.send(value, 1);
      }
      allocations_left = allowed;
      try {
        const Communicator group = std::move(world);
        Work reply = group.receive_async(value, 0);
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        *had_enough = allocations_left.exchange(1 << 30) >= 0;
        group.barrier();
        reply.wait();
      } catch (const std::bad_alloc&) {
        allocations_left = 1 << 30;
      }
    });
    const Outcome starved = job[1].wait();
    EXPECT_EQ(starved.status, 0) << starved.log;
    job[0].wait();
  }
}

}  // namespace
}  // namespace tutti::test

#endif
