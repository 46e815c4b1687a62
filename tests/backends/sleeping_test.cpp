// On tcp, the progress thread sleeps until there is something to do, and no longer.
#include <fcntl.h>
#include <sys/resource.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <thread>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include "core/base/descriptor.h"
#include "core/base/threads.h"
#include "core/comm/napper.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

constexpr std::array kOneWord = {1};

/// Whether the links are encrypted.
class Sleeping : public testing::TestWithParam<bool> {
 protected:
  /// A thread that nothing wakes sleeps for longer than the test may take.
  static void on_tcp(const std::function<void(Communicator&)>& body) {
    const auto usual = std::exchange(detail::Napper::longest_sleep, 1h);
    on_ranks(2, body, {.backend = "tcp", .token = std::string(32, 'x'), .encrypt = GetParam()});
    detail::Napper::longest_sleep = usual;
  }

  /// The progress thread must end `work` unaided.
  static void await_in_background(Work work) {
    std::promise<void> end;
    const std::future<void> has_ended = end.get_future();
    work.on_done([&](const Error*) { end.set_value(); });
    EXPECT_EQ(has_ended.wait_for(30s), std::future_status::ready);
    work.wait();
  }

  /// Returns once the progress thread has had to sleep, and has then ended a call.
  static void await_late_peer(const Communicator& world) {
    if (world.rank() == 1) std::this_thread::sleep_for(50ms);
    await_in_background(world.barrier_async());
  }

  /// Gives the last one's number, or -1. Several, since UBSan opens pipes for its checks.
  static int open_and_close_some_files() {
    std::array<detail::Descriptor, 8> files;
    for (auto& file : files) file = detail::Descriptor(open("/dev/null", O_RDONLY | O_CLOEXEC));
    return files.back().get();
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
    std::this_thread::sleep_for(300ms);
    EXPECT_LT(sleeps_of_progress_thread(), 20);
    world.send(kOneWord, 1);
    reply.wait();
  });
}

TEST_P(Sleeping, ANewCallWakesTheThread) {
  on_tcp([](Communicator& world) {
    std::array value = {0};
    Work last = world.receive_async(value, 1 - world.rank());
    for (int round = 0; round < 20; ++round) {
      std::this_thread::sleep_for(1ms);
      await_in_background(world.barrier_async());
      std::this_thread::sleep_for(1ms);
      world.barrier();  // It takes over from the sleeper.
    }
    world.send(kOneWord, 1 - world.rank());
    last.wait();
  });
}

TEST_P(Sleeping, TheThreadLeavesTheProgramRoomForFiles) {
  on_tcp([](Communicator& world) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = open_and_close_some_files() + 1;
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    await_late_peer(world);
    EXPECT_GE(open_and_close_some_files(), 0);
  });
}

/// The kernel wakes a receiver only for the bytes that it expects, which differ between the calls.
TEST_P(Sleeping, TheEndOfAMessageOfAnyLengthWakesTheThread) {
  on_tcp([](Communicator& world) {
    for (int round = 0; round < 5; ++round) {
      for (const std::size_t count : {100'000, 1, 20'000, 3'000}) {
        std::vector<int> values(count, 1);
        if (world.rank() == 1) std::this_thread::sleep_for(1ms);
        await_in_background(world.all_reduce_async(values, Op::Sum));
        EXPECT_EQ(values, std::vector(count, 2));
      }
    }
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
