// All ranks must launch NCCL's kernels in one order, whatever groups and messages a program mixes.
#include <unistd.h>

#include <cstdlib>
#include <deque>
#include <random>

#include <gtest/gtest.h>

#include <tutti/nn.h>

#include "tests/gpu/gpus.h"
#include "tests/gpu/survivors.h"
#include "tests/support/errors.h"

namespace tutti::test {
namespace {

/// Too long to be staged for its size.
constexpr std::size_t kLong = 20'000;

std::vector<float> all_of(int value) { return std::vector(kLong, static_cast<float>(value)); }

void on_nccl(int size, const std::function<void(Communicator&)>& body, bool check_calls = true) {
  on_ranks(size, body, {.backend = "nccl", .check_calls = check_calls});
}

/// Also starts the group's NCCL communicator.
void sum_once(const Communicator& group) {
  const OnGpu<float> data({1}, group.device());
  group.all_reduce(data.view());
  EXPECT_EQ(data.read()[0], group.size());
}

TEST(LaunchOrder, OneThreadLaunchesTheCallsOfAllGroups) {
  TUTTI_NEEDS_GPUS(2);
  on_nccl(2, [](Communicator& world) {
    const Communicator twin = world.split(0);
    const OnGpu<float> first({1}, world.device());
    const OnGpu<float> second({3}, world.device());
    std::deque<Work> works;
    for (int round = 0; round < 20; ++round) {
      works.push_back(world.all_reduce_async(first.view()));
      works.push_back(twin.all_reduce_async(second.view()));
    }
    for (Work& work : works) work.wait();
    EXPECT_EQ(first.read()[0], 1 << 20);
    EXPECT_EQ(second.read()[0], 3 << 20);
    EXPECT_TRUE(!on_simulator() || count_of("launching threads") == 1);
  });
}

TEST(LaunchOrder, GroupsInDifferentOrdersEndAtTheTimeout) {
  TUTTI_NEEDS_SIMULATOR();  // A real GPU may run both at once.
  expect_survivors(2, 2, [](Communicator& world) {
    const Communicator twin = world.split(0);
    sum_once(world);
    sum_once(twin);
    const OnGpu<float> data({1, 2}, world.device());
    const CallOptions brief{.timeout = Seconds(2)};
    expect_error(ErrorKind::Timeout, {"the GPU of rank", "same order"}, [&] {
      Work first = (world.is_main() ? world : twin)
                       .all_reduce_async(data.view().slice(0, 1), Op::Mean, brief);
      (world.is_main() ? twin : world).all_reduce(data.view().slice(1, 1), Op::Mean, brief);
      first.wait();
      data.read();
    });
  });
}

TEST(LaunchOrder, AllPairsOfMessagesShareTheGroupsCommunicator) {
  TUTTI_NEEDS_GPUS(4);
  on_nccl(4, [](Communicator& world) {
    sum_once(world);
    const OnGpu<float> mine(all_of(world.rank()), world.device());
    std::deque<OnGpu<float>> theirs;
    std::deque<Work> works;
    for (int step = 1; step < 4; ++step) {
      works.push_back(world.send_async(mine.view(), (world.rank() + step) % 4));
    }
    for (int step = 1; step < 4; ++step) {
      theirs.emplace_back(all_of(-1), world.device());
      works.push_back(world.receive_async(theirs.back().view(), (world.rank() + step) % 4));
    }
    for (Work& work : works) work.wait();
    for (int step = 1; step < 4; ++step) {
      EXPECT_TRUE(theirs[step - 1].read() == all_of((world.rank() + step) % 4));
    }
    if (!on_simulator()) return;
    EXPECT_EQ(count_of("ncclCommInitRankConfig"), 1);
    EXPECT_EQ(count_of("ncclSend"), 3);
  });
}

TEST(LaunchOrder, KernelBetweenAReceiveAndASend) {
  TUTTI_NEEDS_GPUS(2);
  on_nccl(2, [](Communicator& world) {
    const int peer = 1 - world.rank();
    nn::Tensor mine = nn::ones({kLong}, DType::Float32, world.device());
    const OnGpu<float> theirs(all_of(-1), world.device());
    for (int round = 0; round < 2; ++round) {
      Work work = world.receive_async(theirs.view(), peer);
      usleep(100'000);  // Were the receive launched now, it would wait on the GPU.
      if (round == 1) mine = nn::relu(mine + mine);
      world.send(mine, peer);
      work.wait();
      EXPECT_TRUE(theirs.read() == all_of(round + 1));
    }
    EXPECT_TRUE(!on_simulator() || count_of("ncclSend") == 2);
  });
}

TEST(LaunchOrder, MessageOvertakesACollectiveThatOnlyOneEndHasMade) {
  TUTTI_NEEDS_GPUS(2);
  on_nccl(2, [](Communicator& world) {
    sum_once(world);
    for (const int early : {0, 1}) {
      for (const int sender : {0, 1}) {
        const OnGpu<float> sum({1}, world.device());
        const OnGpu<float> message(all_of(world.rank()), world.device());
        Work work = world.rank() == early ? world.all_reduce_async(sum.view()) : Work();
        world.rank() == sender ? world.send(message.view(), 1 - sender)
                               : world.receive(message.view(), sender);
        EXPECT_TRUE(message.read() == all_of(sender));
        world.rank() == early ? work.wait() : world.all_reduce(sum.view());
        EXPECT_EQ(sum.read()[0], 2);
      }
    }
  });
}

TEST(LaunchOrder, MessageNeedsNothingOfAThirdRank) {
  TUTTI_NEEDS_GPUS(3);
  on_nccl(3, [](Communicator& world) {
    const OnGpu<float> message(all_of(world.rank()), world.device());
    if (world.rank() == 0) world.send(message.view(), 1);
    if (world.rank() == 1) world.receive(message.view(), 0);
    EXPECT_TRUE(message.read() == all_of(world.rank() == 2 ? 2 : 0));
    world.close();
  });
}

TEST(LaunchOrder, SmallSendReturnsWithoutItsReceive) {
  TUTTI_NEEDS_GPUS(2);
  on_nccl(2, [](Communicator& world) {
    const OnGpu<int> message({world.rank()}, world.device());
    if (world.rank() == 0) world.send(message.view(), 1);
    sum_once(world);
    if (world.rank() == 1) world.receive(message.view(), 0);
    EXPECT_EQ(message.read()[0], 0);
  });
}

// In a job of this size, ranks stand between the two ends of a message and pass their notes on.
TEST(LaunchOrder, MessagesGoOnWhileTheRanksInBetweenLeave) {
  TUTTI_NEEDS_SIMULATOR();
  setenv("TUTTI_SIMULATOR_GPUS", "12", 1);
  on_nccl(12, [](Communicator& world) {
    const Communicator pair = world.split(world.rank() % 6);
    const int peer = 1 - pair.rank();
    const int rounds = 1 + 5 * (world.rank() % 6);
    for (int round = 0; round < rounds; ++round) {
      const OnGpu<float> mine(all_of(round + pair.rank()), world.device());
      const OnGpu<float> theirs(all_of(-1), world.device());
      Work sending = pair.send_async(mine.view(), peer);
      pair.receive(theirs.view(), peer);
      sending.wait();
      ASSERT_TRUE(theirs.read() == all_of(round + peer));
    }
    EXPECT_EQ(count_of("ncclSend"), rounds);
  });
  unsetenv("TUTTI_SIMULATOR_GPUS");
}

// In each round all make the same collectives, and put their messages anywhere between them.
TEST(LaunchOrder, MessagesFallAnywhereAmongTheCollectivesOfTwoGroups) {
  TUTTI_NEEDS_GPUS(4);
  for (const bool check_calls : {true, false}) {
    const auto body = [](Communicator& world) {
      const Communicator half = world.split(world.rank() / 2);
      std::minstd_rand random(world.rank() + 1);
      for (int round = 0; round < 24; ++round) {
        const int from = (world.rank() + 3 - round % 3) % 4;
        const OnGpu<float> sums({1, 1}, world.device());
        const OnGpu<float> mine(all_of(round + world.rank()), world.device());
        const OnGpu<float> theirs(all_of(-1), world.device());
        const auto send_at = random() % 3;
        const auto receive_at = random() % 3;
        std::deque<Work> works;
        for (unsigned step = 0; step < 3; ++step) {
          if (step == send_at) {
            works.push_back(world.send_async(mine.view(), (world.rank() + 1 + round % 3) % 4));
          }
          if (step == receive_at) works.push_back(world.receive_async(theirs.view(), from));
          if (step == 2) break;
          works.push_back((step == 0 ? world : half).all_reduce_async(sums.view().slice(step, 1)));
          if (random() % 2 == 0) works.back().wait();
        }
        for (Work& work : works) work.wait();
        ASSERT_EQ(sums.read(), (std::vector<float>{4, 2}));
        ASSERT_TRUE(theirs.read() == all_of(round + from));
      }
      world.close();
    };
    on_nccl(4, body, check_calls);
  }
}

}  // namespace
}  // namespace tutti::test
