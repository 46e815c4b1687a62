// Jobs in which a rank has control links to only a few others, and opens data links as it needs
// them.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <thread>

#include <gmock/gmock.h>

#include "backends/net/handshake.h"
#include "core/control/linger.h"
#include "core/control/ring.h"
#include "tests/backends/bare_job.h"
#include "tests/backends/test_network.h"
#include "tests/support/process.h"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using detail::Ring;

int count_sockets() {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code has_closed;
    count += std::filesystem::read_symlink(entry, has_closed).string().starts_with("socket:");
  }
  return count;
}

void await_value(const Shared<int>& value, int wanted) {
  EXPECT_TRUE(eventually([&] { return *value >= wanted; }));
}

/// Each rank sends to the one `distance` further on, before it receives.
void pass_on(const Communicator& group, int distance) {
  const int from = (group.rank() + group.size() - distance) % group.size();
  std::vector<int> message(500, group.rank());
  group.send(message, (group.rank() + distance) % group.size());
  group.receive(message, from);
  EXPECT_THAT(message, testing::Each(from));
}

void check_sums(const Communicator& group) {
  const int size = group.size();
  for (const std::size_t count : {1, 20'000}) {
    std::vector<int> values(count, group.rank() + 1);
    group.all_reduce(values);
    EXPECT_EQ(std::ranges::count(values, size * (size + 1) / 2), count);
  }
}

/// The survivors' ranks are the indices of their processes.
void expect_all_to_name(BareJob& job, int size, int victim, ErrorKind kind, std::string_view word) {
  for (int rank = 0; rank < size; ++rank) {
    if (rank != victim) job[rank].expect_error(kind, {victim}, {word});
  }
}

TEST(Ring, HasFewLinksAndOutlastsAnyHost) {
  for (const int size : {2, 8, 9, 33, 256}) {
    std::vector<int> hosts(size);
    for (int rank = 0; rank < size; ++rank) hosts[rank] = rank % 4;
    std::vector<Ring> rings;
    rings.reserve(size);
    for (int rank = 0; rank < size; ++rank) rings.emplace_back(rank, hosts);

    for (int dead_host = 0; dead_host < 4; ++dead_host) {
      std::vector<int> reached = {dead_host == 0 ? 1 : 0};
      for (std::size_t next = 0; next < reached.size(); ++next) {
        int links = 0;
        for (int peer = 0; peer < size; ++peer) {
          if (!rings[reached[next]].is_neighbour(peer)) continue;
          ++links;
          EXPECT_TRUE(rings[peer].is_neighbour(reached[next]));
          if (hosts[peer] != dead_host && std::ranges::count(reached, peer) == 0)
            reached.push_back(peer);
        }
        EXPECT_LE(links, Ring::most_neighbours(size));
      }
      EXPECT_EQ(reached.size(), size - std::ranges::count(hosts, dead_host));
    }
  }
  EXPECT_EQ(Ring::most_neighbours(1024), 10);
}

class ManyRanks : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, ManyRanks, testing::Values("shm", "tcp"),
                         [](const auto& test) { return test.param; });

// Above 32 ranks tcp votes and uses the tree algorithms. Above 64, shm's message rings are sparse.
TEST_P(ManyRanks, SumSendAndNameAKilledRank) {
  const bool is_tcp = GetParam() == std::string("tcp");
  const int size = is_tcp ? 35 : 66;
  constexpr int kVictim = 22;
  const Shared<int> checked;
  const int inherited = count_sockets() + 1;  // With the job's reserved port.
  BareJob job(size, {.backend = GetParam()});
  job.start_all([&](Communicator& world) {
    const int shm_links = is_tcp ? 0 : world.is_main() ? size - 1 : 1;
    // A faster rank may have called already, but only along the tree.
    EXPECT_LE(count_sockets() - inherited,
              Ring::most_neighbours(size) + 2 + shm_links + (is_tcp ? 16 : 0));
    check_sums(world);
    for (const int distance : {1, 7, size - 7}) pass_on(world, distance);
    std::vector<int> ranks(size);
    const int rank = world.rank();
    world.all_gather({&rank, 1}, ranks);
    for (int peer = 0; peer < size; ++peer) EXPECT_EQ(ranks[peer], peer);
    check_sums(world.split(rank % 3));
    ++*checked;
    world.barrier();
    if (rank == kVictim) raise(SIGKILL);
    check_sums(world);
  });
  expect_all_to_name(job, size, kVictim, ErrorKind::RankLost, "died");
  EXPECT_EQ(*checked, size);
}

TEST_P(ManyRanks, CloseInOrder) {
  BareJob job(12, {.backend = GetParam()});
  job.start_all([](Communicator& world) {
    pass_on(world, 6);  // Both ranks of each pair call at once.
    world.close();
  });
  job.expect_success();
}

// No two of ranks 3, 10 and 17 are neighbours, and no goodbye may pass for a death.
TEST_P(ManyRanks, ThoseThatStayFindEachOther) {
  constexpr int kSize = 24;
  const auto stays = [](int rank) { return rank % 7 == 3; };
  for (const int signal : {0, SIGKILL, SIGSTOP}) {
    const Shared<int> stage;
    InitOptions options{.backend = GetParam()};
    if (signal == SIGSTOP) options.heartbeat_timeout = 2s;
    BareJob job(kSize, options);
    job.start_all([&](Communicator& world) {
      const Communicator few = world.split(stays(world.rank()));
      if (!stays(world.rank())) return;
      check_sums(few.split(0));  // While the others leave.
      await_value(stage, 1);
      check_sums(few.split(0));
      pass_on(few, 1);
      few.barrier();
      if (world.rank() == 10 && signal != 0) raise(signal);
      std::vector<int> nothing(1);
      signal == 0 ? world.receive(nothing, 12) : few.barrier();
    });
    for (int rank = 0; rank < kSize; ++rank) {
      if (!stays(rank)) job[rank].expect_success();
    }
    *stage = 1;
    for (const int rank : {3, 17}) {
      job[rank].expect_error(ErrorKind::RankLost, {signal == 0 ? 12 : 10},
                             {signal == 0         ? "left"
                              : signal == SIGKILL ? "died"
                                                  : "silent"});
    }
  }
}

// The only rank that stays must hear each goodbye, also of those that are not its neighbours.
TEST(LargeJob, RanksThatLeaveOutwaitAPause) {
  constexpr int kSize = 12;
  const Shared<int> stage;
  BareJob job(kSize, {.backend = "shm"});
  job.start_all([&](Communicator& world) {
    ++*stage;
    await_value(stage, kSize + 1);
    std::vector<int> nothing(1);
    if (world.is_main()) world.receive(nothing, 6);
  });
  await_value(stage, kSize);
  job[0].freeze();
  ++*stage;
  std::this_thread::sleep_for(detail::Linger::kLimit + 500ms);
  int waiting = 0;
  for (int rank = 1; rank < kSize; ++rank) waiting += job[rank].is_running();
  EXPECT_GT(waiting, 0);
  kill(job[0].id(), SIGCONT);
  job[0].expect_error(ErrorKind::RankLost, {6}, {"left"});
  for (int rank = 1; rank < kSize; ++rank) job[rank].expect_success();
}

TEST(LargeJob, TheSoftLimitGrowsWithTheLinksOfAllGroups) {
  constexpr int kSize = 9;
  BareJob job(kSize, {.backend = "tcp"});
  job.start_all(
      [&](Communicator& world) {
        std::vector<Communicator> groups;
        std::generate_n(std::back_inserter(groups), 25, [&] { return world.split(0); });
        for (const Communicator& group : groups) {
          check_sums(group);
          for (int distance = 1; distance <= kSize / 2; ++distance) pass_on(group, distance);
        }
      },
      [](InitOptions&) {
        rlimit limit{};
        getrlimit(RLIMIT_NOFILE, &limit);
        limit.rlim_cur = 100;
        setrlimit(RLIMIT_NOFILE, &limit);
      });
  job.expect_success();
}

TEST(LargeJob, ATimeoutNamesOnlyTheLateRankEvenIfItIsFrozen) {
  constexpr int kSize = 18;
  for (const bool is_frozen : {false, true}) {
    BareJob job(kSize, {.backend = "shm"});
    job.start_all([&](Communicator& world) {
      world.barrier();
      if (world.rank() == 4) is_frozen ? raise(SIGSTOP) : pause();
      world.barrier({.timeout = 2s});
    });
    expect_all_to_name(job, kSize, 4, ErrorKind::Timeout, "rank 4 did not arrive");
  }
}

TEST(LargeJob, ALinkThatWaitsForAFrozenRankHoldsNothingUp) {
  constexpr int kSize = 10;
  const Shared<int> stage;
  BareJob job(kSize, {.backend = "tcp"});
  job.start_all([&](Communicator& world) {
    world.barrier();
    ++*stage;
    await_value(stage, kSize + 1);
    std::vector<int> message = {world.rank()};
    if (world.rank() == 7) {
      world.receive(message, 0);
      EXPECT_EQ(message[0], 0);
      raise(SIGKILL);
    }
    if (world.rank() != 0) return world.barrier();
    Work stuck = world.send_async(message, 1);
    world.send(message, 7);
    stuck.wait();
  });
  await_value(stage, kSize);
  job[1].freeze();
  ++*stage;
  for (const int rank : {0, 2, 3, 4, 5, 6, 8, 9})
    job[rank].expect_error(ErrorKind::RankLost, {7}, {"died"});
}

class LargeCluster : public testing::Test {
 protected:
  void SetUp() override {
    if (!TestNetwork::is_possible()) GTEST_SKIP() << "network namespaces need root";
    network.emplace(3);
  }

  std::optional<TestNetwork> network;
  Shared<int> stage;
};

TEST_F(LargeCluster, AllNameAHostThatIsCutOff) {
  constexpr int kSize = 12;
  BareJob job(kSize,
              {.heartbeat_timeout = 2s, .master_address = TestNetwork::ipv4(0), .token = "secret"},
              {[&](int rank) { network->enter(rank % 3); }, "shm+tcp"});
  job.start_all([&](Communicator& world) {
    check_sums(world);
    for (++*stage;;) check_sums(world);
  });
  await_value(stage, kSize);
  network->cut_link(0);
  for (int rank = 0; rank < kSize; ++rank) {
    if (rank % 3 == 0) continue;
    const Error error = job[rank].wait().error.value();
    EXPECT_THAT(error.what(), testing::HasSubstr("network link"));
    EXPECT_THAT(error.ranks(), testing::ElementsAre(testing::AnyOf(0, 3, 6, 9)));
  }
}

// One attempt to call waits at each address, and so takes longer than a rank usually lingers.
TEST_F(LargeCluster, TheLastToLeaveOutwaitsAPauseOnAHostOfManyAddresses) {
  constexpr int kSize = 12;
  constexpr int kLast = 6;  // No neighbour of rank 0.
  network->run_on(0, "for n in $(seq 101 108); do ip addr add 10.77.0.$n/24 dev eth0; done");
  BareJob job(kSize, {.master_address = TestNetwork::ipv4(0), .token = "secret"},
              {[&](int rank) { network->enter(rank == 0 ? 0 : 1); }, "shm+tcp"});
  job.start_all([&](Communicator& world) {
    ++*stage;
    await_value(stage, kSize + 1);
    std::vector<int> nothing(1);
    if (world.is_main()) world.receive(nothing, kLast);
    if (world.rank() == kLast) std::this_thread::sleep_for(1s);
  });
  await_value(stage, kSize);
  job[0].freeze();
  ++*stage;
  std::this_thread::sleep_for(detail::Linger::kLimit + 2s);
  kill(job[0].id(), SIGCONT);
  job[0].expect_error(ErrorKind::RankLost, {kLast}, {"left"});
  for (int rank = 1; rank < kSize; ++rank) job[rank].expect_success();
}

TEST_F(LargeCluster, ListenersKeepToTheirPortsAndRefuseStrangers) {
  constexpr int kSize = 10;
  const auto place = [&](int) {
    network->enter(0);
    const rlimit fewer_than_the_strangers{120, 120};
    setrlimit(RLIMIT_NOFILE, &fewer_than_the_strangers);
  };
  BareJob job(kSize, {.backend = "tcp", .token = "secret", .ports = "7001-7010"}, {place, "tcp"});
  job.start_all([&](Communicator& world) {
    ++*stage;
    await_value(stage, kSize + 1);
    check_sums(world.split(0));
    pass_on(world, 3);
  });
  await_value(stage, kSize);
  Fork([&] {
    network->enter(0);
    detail::Deadline deadline(60s);
    const auto call = [&](int port) {
      return connect_to(detail::Address::numeric("127.0.0.1", port).value(), deadline);
    };
    std::vector<detail::Link> silent(200);
    for (detail::Link& link : silent) link = call(7001);
    for (int port = 7001; port <= 7010; ++port) {
      send_all(call(port), std::string(100'000, '\xFF'), deadline);
      detail::Link link = call(port);
      EXPECT_EQ(introduce(link, {"guess"}, {1, 0}, deadline), detail::Admission::Refused);
    }
    ++*stage;
    EXPECT_TRUE(eventually([&] { return silent.back().has_hung_up(); }));
  }).expect_success();
  job.expect_success();
}

TEST_F(LargeCluster, ALinkThatCannotBeOpenedIsNamed) {
  constexpr int kSize = 9;
  BareJob job(kSize, {.backend = "tcp", .heartbeat_timeout = 2s},
              {[&](int) { network->enter(0); }, "tcp"});
  job.start_all([&](Communicator& world) {
    ++*stage;
    await_value(stage, kSize + 1);
    std::vector<int> message(1);
    world.rank() == 2 ? world.send(message, 5) : world.receive(message, 2);
  });
  await_value(stage, kSize);
  network->run_on(0, "ip link set lo down");  // The control links are Unix sockets.
  ++*stage;
  for (int rank = 0; rank < kSize; ++rank)
    job[rank].expect_error(ErrorKind::RankLost, {5}, {"rank 2 cannot reach rank 5", "TUTTI_PORTS"});
}

}  // namespace
}  // namespace tutti::test
