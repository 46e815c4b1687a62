// Ranks that leave while the network is slow to take their last bytes.
#include <cstdlib>
#include <fstream>
#include <optional>
#include <thread>

#include <gtest/gtest.h>

#include "tests/backends/bare_job.h"
#include "tests/backends/test_network.h"
#include "tests/support/process.h"

namespace tutti::test {
namespace {

/// Two ranks with a host each. A message of `kMessageBytes` fits the sender's kernel, and not the
/// receiver's.
class Leaving : public testing::Test {
 protected:
  static constexpr std::size_t kMessageBytes = 200'000;

  void SetUp() override {
    if (!TestNetwork::is_possible()) GTEST_SKIP() << "network namespaces need root";
    network.emplace(2);
  }

  BareJob make_job() const {
    const auto place = [this](int rank) {
      network->enter(rank);
      std::ofstream("/proc/sys/net/ipv4/tcp_rmem") << "16384 16384 16384";
      std::ofstream("/proc/sys/net/ipv4/tcp_wmem") << "1048576 1048576 1048576";
    };
    return BareJob(2, {.master_address = TestNetwork::ipv4(0), .token = "secret"}, {place, "tcp"});
  }

  void await_stage(int wanted) const {
    EXPECT_TRUE(eventually([&] { return *stage >= wanted; }));
  }

  std::optional<TestNetwork> network;
  Shared<int> stage;
};

TEST_F(Leaving, OutlastsLostPackets) {
  for (const bool exits : {false, true}) {
    for (const bool sends : {false, true}) {
      *stage = 0;
      BareJob job = make_job();
      job.start_all([&](Communicator& world) {
        Communicator alone = world.split(world.rank());
        std::vector<int> message(100, world.rank());
        ++*stage;
        if (world.rank() == 1) {
          await_stage(3);
          if (sends) world.send(message, 0);
          *stage = 4;
          if (exits) std::exit(0);
          return;
        }
        await_stage(5);
        if (sends) world.receive(message, 1);
        EXPECT_EQ(message.back(), sends ? 1 : 0);
        sum_ranks(alone);
      });
      await_stage(2);
      network->cut_link(1);
      *stage = 3;
      await_stage(4);
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
      EXPECT_TRUE(job[1].is_running());
      network->mend_link(1);
      job[1].expect_success();
      network->cut_link(1);  // As a container's network goes with its process.
      *stage = 5;
      job[0].expect_success();
      network->mend_link(1);
    }
  }
}

TEST_F(Leaving, AGroupsLastDataOutlivesIt) {
  BareJob job = make_job();
  job.start_all([&](Communicator& world) {
    std::vector<std::uint8_t> message(kMessageBytes, world.rank());
    std::optional<Communicator> twin = world.split(0);
    if (world.rank() == 1) {
      twin->send(message, 0);
      twin.reset();
    }
    world.barrier();
    *stage = 1;
    if (world.rank() == 1) return;
    await_stage(2);
    twin->receive(message, 1);
    EXPECT_EQ(message.back(), 1);
  });
  await_stage(1);
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  EXPECT_TRUE(job[1].is_running());
  *stage = 2;
  job.expect_success();
}

TEST_F(Leaving, BothEndsGiveUpOnDataThatDoesNotArrive) {
  BareJob job = make_job();
  job.start_all([&](Communicator& world) {
    std::vector<std::uint8_t> message(kMessageBytes);
    if (world.rank() == 1) return world.send(message, 0);
    await_stage(1);
    world.receive(message, 1);
  });
  const Outcome sender = job[1].wait();
  EXPECT_FALSE(sender.error);
  EXPECT_NE(sender.log.find("has not arrived"), std::string::npos) << sender.log;
  network->cut_link(1);
  *stage = 1;
  job[0].expect_error(ErrorKind::RankLost, {1}, {"rank 1 has left", "never reached rank 0"});
}

}  // namespace
}  // namespace tutti::test
