// Jobs on several hosts.
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include <gtest/gtest.h>

#include "backends/mpi/mpi_world.h"
#include "tests/backends/bare_job.h"
#include "tests/backends/test_network.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

class Hosts : public testing::Test {
 protected:
  void SetUp() override {
    if (!TestNetwork::is_possible()) GTEST_SKIP() << "network namespaces need root";
    network.emplace(3);
  }

  /// Rank r runs on `hosts[r]`.
  std::function<void(InitOptions&)> placed_on(const std::vector<int>& hosts) {
    return [=, this](InitOptions& options) { network->enter(hosts[*options.rank]); };
  }

  void expect_conformance(const std::vector<int>& hosts, const std::string& backend,
                          Variables variables) {
    const std::string size = std::to_string(hosts.size());
    variables.insert({{"WORLD_SIZE", size},
                      {"MASTER_ADDR", TestNetwork::ipv4(hosts[0])},
                      {"TUTTI_TOKEN", "secret"},
                      {"TUTTI_TIMEOUT", "60"},
                      {"TUTTI_CHUNK_BYTES", "1024"}});
    std::deque<Process> ranks;
    for (const int host : hosts) {
      variables["RANK"] = std::to_string(ranks.size());
      ranks.emplace_back(std::vector<std::string>{"nsenter", "--net=" + network->path(host),
                                                  program_path("tests/conformance/conformance"),
                                                  "launched", size, backend},
                         variables);
    }
    for (Process& rank : ranks) {
      const Finished finished = rank.wait();
      EXPECT_EQ(finished.status, 0) << finished.out << finished.err;
    }
  }

  std::optional<TestNetwork> network;
};

TEST_F(Hosts, TwoLevelsConformWithUnequalAndInterleavedRanks) {
  expect_conformance({0, 1, 0, 2, 0, 1}, "shm+tcp", {});
}

TEST_F(Hosts, TwoLevelsKeepTheOrderOnRequest) {
  expect_conformance({0, 1, 1, 1, 0}, "shm+tcp", {{"TUTTI_REPRODUCIBLE", "1"}});
}

TEST_F(Hosts, TcpConformsOverIpv6) {
  expect_conformance({0, 1, 2}, "tcp", {{"MASTER_ADDR", TestNetwork::ipv6(0)}});
}

TEST_F(Hosts, Ipv6LoopbackServesOneHost) {
  BareJob job(3, {.backend = "tcp", .master_address = "::1"});
  job.start_all(sum_ranks, placed_on({0, 0, 0}));
  job.expect_success();
}

TEST_F(Hosts, KnowTheirPlacesAndUseTheNamedInterface) {
  BareJob job(
      3, {.master_address = TestNetwork::ipv6(0), .token = "secret", .network_interface = "eth0"});
  job.start_all(
      [](Communicator& world) {
        EXPECT_EQ(world.job().hosts, 2);
        EXPECT_EQ(world.local_rank(), world.rank() / 2);
        EXPECT_EQ(world.local_size(), world.rank() == 1 ? 1 : 2);
        EXPECT_EQ(world.split(world.rank() == 2).backend(), world.rank() == 2 ? "shm" : "tcp");
        sum_ranks(world);
      },
      placed_on({0, 1, 0}));
  job.expect_success();
}

TEST_F(Hosts, RefuseShmAndWarnOfAMissingSecret) {
  BareJob job(2, {.backend = "shm", .master_address = TestNetwork::ipv4(0)});
  job.start_all(sum_ranks, placed_on({0, 1}));
  const Outcome master = job[0].expect_error(ErrorKind::Unavailable, {}, {"2 hosts"});
  EXPECT_NE(master.log.find("beyond loopback with no secret"), std::string::npos) << master.log;
}

TEST_F(Hosts, MeetAlthoughTheMastersNameResolvesToLoopbackThere) {
  const std::vector hosts = {0, 0, 1, 1};
  BareJob job(4, {.backend = "tcp", .master_address = "node0", .token = "secret"});
  job.start_all(sum_ranks, [&](InitOptions& options) {
    const int host = hosts[*options.rank];
    network->enter(host);
    if (unshare(CLONE_NEWNS) != 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0)
      _exit(3);
    const std::string file = testing::TempDir() + "hosts-" + std::to_string(getpid());
    std::ofstream(file) << (host == 0 ? "127.0.1.1" : TestNetwork::ipv4(0)) << " node0\n";
    EXPECT_EQ(mount(file.c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr), 0);
    unlink(file.c_str());
  });
  job.expect_success();
}

TEST_F(Hosts, NameARankWhoseLinkIsCut) {
  BareJob job(3,
              {.heartbeat_timeout = 1s, .master_address = TestNetwork::ipv4(0), .token = "secret"});
  const Shared<int> rounds;
  job.start_all(
      [&](Communicator& world) {
        for (;; ++*rounds) sum_ranks(world);
      },
      placed_on({0, 0, 1}));
  ASSERT_TRUE(eventually([&] { return *rounds >= 6; }));
  network->cut_link(1);
  for (const int rank : {0, 1}) job[rank].expect_error(ErrorKind::RankLost, {2}, {"network link"});
  EXPECT_EQ(job[2].wait().error.value().kind(), ErrorKind::RankLost);
}

#ifdef TUTTI_TEST_MPIRUN
/// Runs `arguments` under Open MPI, with two ranks on host 0 and one on host 1.
Finished mpirun_on_two_hosts(const TestNetwork& network,
                             const std::vector<std::string>& arguments) {
  // Stands in for ssh: its arguments are a host and a command.
  const std::string shell = testing::TempDir() + "remote-shell-" + std::to_string(getpid());
  std::ofstream(shell) << "#!/bin/sh\nshift\nexec nsenter --net=" << network.path(1)
                       << " unshare --uts sh -c \"hostname node1; $*\"\n";
  std::filesystem::permissions(shell, std::filesystem::perms::owner_all);
  std::vector<std::string> command = {"nsenter",
                                      "--net=" + network.path(0),
                                      "env",
                                      TUTTI_TEST_MPIRUN,
                                      "--mca",
                                      "plm_rsh_agent",
                                      shell,
                                      "--bind-to",
                                      "none",
                                      "--mca",
                                      "mpi_yield_when_idle",
                                      "1",
                                      "--mca",
                                      "btl_tcp_if_include",
                                      "10.77.0.0/24",
                                      "-H",
                                      TestNetwork::ipv4(0) + ":2," + TestNetwork::ipv4(1) + ":1"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  Finished finished = run(command);
  std::filesystem::remove(shell);
  return finished;
}

TEST_F(Hosts, UnderOpenMpiTheHostsTalkThroughMpi) {
  if (detail::mpi_launcher() != "open-mpi") GTEST_SKIP() << "this build does not use Open MPI";
  const Finished finished = mpirun_on_two_hosts(
      *network, {"-x", "TUTTI_CHUNK_BYTES=1024", program_path("tests/conformance/conformance"),
                 "launched", "3", "shm+mpi"});
  EXPECT_EQ(finished.status, 0) << finished.out << finished.err;
}

TEST_F(Hosts, UnderOpenMpiHostsThatEncryptTalkThroughTcp) {
  if (detail::mpi_launcher() != "open-mpi") GTEST_SKIP() << "this build does not use Open MPI";
  const Finished finished = mpirun_on_two_hosts(
      *network, {"-x", "TUTTI_ENCRYPT=1", "-x", "TUTTI_TOKEN=" + std::string(32, 't'),
                 program_path("tests/backends/probe")});
  EXPECT_EQ(finished.status, 0) << finished.err;
  EXPECT_NE(finished.out.find("rank 2 of 3, local 0, open-mpi, shm+tcp, sum 6"), std::string::npos)
      << finished.out;
}
#endif

}  // namespace
}  // namespace tutti::test
