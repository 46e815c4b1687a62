// On tcp, the progress thread sleeps until there is something to do, and no longer.
#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "core/base/descriptor.h"
#include "core/base/stopwatch.h"
#include "core/base/threads.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

constexpr std::array kOneWord = {1};

/// Whether the links are encrypted.
class Sleeping : public testing::TestWithParam<bool> {
 protected:
  static void on_tcp(const std::function<void(Communicator&)>& body) {
    on_ranks(2, body, {.backend = "tcp", .token = std::string(32, 'x'), .encrypt = GetParam()});
  }

  /// A thread that nothing wakes sleeps for 10 ms. A loaded machine delays some rounds, but not
  /// all.
  static void expect_prompt(const Communicator& world, const std::function<Seconds()>& round) {
    std::array shortest = {1.0};
    for (int tries = 0; tries < 200 && shortest[0] >= 0.005; ++tries) {
      shortest[0] = round().count();
      world.all_reduce(shortest, Op::Max);
    }
    EXPECT_LT(shortest[0], 0.005);
  }

  /// From now until the progress thread, unaided, has ended `work`.
  static Seconds time_in_background(Work work) {
    const auto start = detail::Clock::now();
    std::promise<void> end;
    const std::future<void> has_ended = end.get_future();
    work.on_done([&](const Error*) { end.set_value(); });
    has_ended.wait();
    const Seconds time = detail::Clock::now() - start;
    work.wait();
    return time;
  }

  /// Returns once the progress thread has had to sleep, and has then ended a call.
  static void await_late_peer(const Communicator& world) {
    if (world.rank() == 1) std::this_thread::sleep_for(50ms);
    time_in_background(world.barrier_async());
  }

  static detail::Descriptor open_a_file() {
    return detail::Descriptor(open("/dev/null", O_RDONLY | O_CLOEXEC));
  }

  static long sleeps_of_progress_thread() {
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      std::ifstream status(task.path() / "status");
      std::string word;
      if (!(status >> word >> word) || word != "tutti-progress") continue;
      while (status >> word && word != "voluntary_ctxt_switches:") continue;
      if (long count = 0; status >> count) return count;
    }
    throw std::runtime_error("there is no progress thread");
  }
};
INSTANTIATE_TEST_SUITE_P(, Sleeping, testing::Bool());

TEST_P(Sleeping, AThreadWithNothingToDoRarelyWakes) {
  on_tcp([](Communicator& world) {
    std::array value = {0};
    if (world.rank() == 1) {
      world.receive(value, 0);
      return world.send(value, 0);
    }
    Work reply = world.receive_async(value, 1);
    const auto start = detail::Clock::now();
    std::this_thread::sleep_for(300ms);
    const long sleeps = sleeps_of_progress_thread();
    EXPECT_LT(sleeps, (detail::Clock::now() - start) / 5ms);
    world.send(kOneWord, 1);
    reply.wait();
  });
}

TEST_P(Sleeping, ANewCallWakesTheThread) {
  on_tcp([](Communicator& world) {
    std::array value = {0};
    Work last = world.receive_async(value, 1 - world.rank());
    expect_prompt(world, [&] {
      std::this_thread::sleep_for(1ms);
      return time_in_background(world.barrier_async());
    });
    expect_prompt(world, [&]() -> Seconds {
      std::this_thread::sleep_for(1ms);
      const auto start = detail::Clock::now();
      world.barrier();
      return detail::Clock::now() - start;
    });
    world.send(kOneWord, 1 - world.rank());
    last.wait();
  });
}

TEST_P(Sleeping, TheThreadLeavesTheProgramRoomForFiles) {
  on_tcp([](Communicator& world) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = open_a_file().get() + 1;
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    await_late_peer(world);
    EXPECT_TRUE(open_a_file());
  });
}

/// The kernel wakes a receiver only for the bytes that it expects, which differ between the calls.
TEST_P(Sleeping, TheEndOfAMessageOfAnyLengthWakesTheThread) {
  on_tcp([](Communicator& world) {
    expect_prompt(world, [&] {
      Seconds longest(0);
      for (const std::size_t count : {100'000, 1, 20'000, 3'000}) {
        std::vector<int> values(count, 1);
        if (world.rank() == 1) std::this_thread::sleep_for(1ms);
        longest = std::max(longest, time_in_background(world.all_reduce_async(values, Op::Sum)));
        EXPECT_EQ(values, std::vector(count, 2));
      }
      return longest;
    });
  });
}

/// How the kernel reports the calling thread's time slice. Empty where it does not.
std::string own_time_slice() {
  std::ifstream statistics("/proc/thread-self/sched");
  for (std::string line; std::getline(statistics, line);) {
    if (line.starts_with("se.slice")) return line;
  }
  return {};
}

// A callback runs on the progress thread, and may start threads that compute.
TEST(ShortTimeSlices, AreNotInherited) {
  const auto in_new_thread = [](auto function) {
    return std::async(std::launch::async, function).get();
  };
  const std::string inherited = in_new_thread([&] {
    detail::ask_for_short_time_slices();
    return in_new_thread(own_time_slice);
  });
  if (getpriority(PRIO_PROCESS, 0) >= 0) {
    EXPECT_EQ(inherited, own_time_slice());
  }
}

}  // namespace
}  // namespace tutti::test
