// Collectives between hosts of several ranks, and what crosses the network for them.
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>

#include <gtest/gtest.h>

#include <tutti/float16.h>
#include <tutti/reducer.h>

#include "backends/hierarchical/summation.h"
#include "tests/backends/bare_job.h"
#include "tests/backends/test_network.h"
#include "tests/conformance/trial.h"

namespace tutti::test {
namespace {

/// `size` ranks in consecutive runs on `count` hosts.
detail::Hosts hosts_in_runs(int size, int count) {
  std::vector<int> labels(size);
  for (int rank = 0; rank < size; ++rank) labels[rank] = rank * count / size;
  return detail::Hosts(labels);
}

TEST(Summation, GivesTheBitsOfOneTreeOnAnyNumberOfHosts) {
  for (const int size : {2, 3, 7, 8, 13, 24, 64}) {
    for (const DType dtype : {DType::Float32, DType::BFloat16}) {
      const Model model({.count = 19, .dtype = dtype, .op = Op::Mean}, size, true);
      const Bytes expected = model.output(0);
      std::vector<Bytes> inputs(size);
      for (int rank = 0; rank < size; ++rank) inputs[rank] = model.input(rank);
      detail::Call call{{.op = Op::Mean}};
      call.dtype = dtype;
      call.divisor = size;

      for (int count = 1; count <= size; ++count) {
        const detail::Hosts hosts = hosts_in_runs(size, count);
        detail::Summation summation(hosts, call, true);
        std::vector<Bytes> messages(count);
        std::vector<const std::byte*> received;
        for (int host = 0; host < count; ++host) {
          std::vector<const std::byte*> local;
          for (const int rank : hosts.ranks_on(host)) local.push_back(inputs[rank].data());
          messages[host].resize(summation.growth(host) * expected.size());
          summation.start(host, local, {0, expected.size()}, expected.size(),
                          messages[host].data());
          received.push_back(messages[host].data());
        }
        Bytes result(expected.size());
        summation.finish(received, result.size(), result.data());
        ASSERT_TRUE(result == expected) << size << " ranks on " << count << " hosts";
      }
    }
  }
}

class TwoHostsOfFour : public testing::Test {
 protected:
  void SetUp() override {
    if (!TestNetwork::is_possible()) GTEST_SKIP() << "network namespaces need root";
    network_.emplace(2);
  }

  void run_job(bool reproducible, const BareJob::Body& body) {
    InitOptions options{.master_address = TestNetwork::ipv4(0), .token = "secret"};
    options.reproducible = reproducible;
    BareJob job(8, options, {[this](int rank) { network_->enter(rank / 4); }, "shm+tcp"});
    job.start_all(body);
    job.expect_success();
  }

  static constexpr std::size_t kBytes = 1 << 20;

  /// Expects this host to send `multiple` times `kBytes` for `call`.
  static void expect_sent(const Communicator& world, double multiple, const char* what,
                          const std::function<void()>& call) {
    const double before = bytes_sent(world);
    call();
    EXPECT_NEAR((bytes_sent(world) - before) / kBytes, multiple, 0.05) << what;
  }

 private:
  /// What this host's TCP sockets have sent, without retransmissions.
  static double bytes_sent(const Communicator& world) {
    world.barrier();
    double bytes = 0;
    for (int descriptor = 0; descriptor < 256; ++descriptor) {
      tcp_info info{};
      socklen_t size = sizeof info;
      if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) continue;
      bytes += static_cast<double>(info.tcpi_bytes_sent - info.tcpi_bytes_retrans);
    }
    std::vector<double> hosts(2);
    hosts[world.rank() / 4] = bytes;
    world.all_reduce(hosts);
    return hosts[world.rank() / 4];
  }

  std::optional<TestNetwork> network_;
};

TEST_F(TwoHostsOfFour, SendEachByteOnce) {
  for (const bool reproducible : {false, true}) {
    run_job(reproducible, [&](Communicator& world) {
      std::vector<float> whole(kBytes / sizeof(float));
      std::vector<float> block(whole.size() / 8);
      std::vector<bfloat16> halves(kBytes / sizeof(bfloat16));
      expect_sent(world, 1, "all_reduce", [&] { world.all_reduce(whole); });
      expect_sent(world, 1.5, "bfloat16", [&] { world.all_reduce(halves); });
      expect_sent(world, 0.5, "reduce_scatter", [&] { world.reduce_scatter(whole, block); });
      expect_sent(world, 0.5, "all_gather", [&] { world.all_gather(block, whole); });
      expect_sent(world, world.rank() < 4 ? 0 : 1, "broadcast", [&] { world.broadcast(whole, 6); });

      GradientReducer reducer(world, {{"a", whole.size()}}, {.compression = DType::BFloat16});
      expect_sent(world, reproducible ? 0.75 : 0.5, "compression", [&] {
        reducer.mark_ready(0);
        reducer.wait();
      });
    });
  }
}

TEST_F(TwoHostsOfFour, CompressedMeansDoNotOverflow) {
  run_job(false, [](Communicator& world) {
    std::vector<float16> values(50'000, float16(world.rank() < 4 ? 49152.0F : 16384.0F));
    world.all_reduce(values, Op::Mean, {.lossy = true});
    const auto is_mean = [](float16 value) { return static_cast<float>(value) == 32768; };
    EXPECT_TRUE(std::ranges::all_of(values, is_mean));
  });
}

/// Every collective with a little data and with several parts, in ordinary and allocated memory.
void try_every_collective(const Communicator& group) {
  for (int kind = 0; kind <= static_cast<int>(CollectiveKind::Barrier); ++kind) {
    Case call{.kind = static_cast<CollectiveKind>(kind), .root = group.size() - 2};
    const bool is_one_block = call.kind <= CollectiveKind::Broadcast;
    call.count = 1;
    Trial(group, call).check();

    call.count = is_one_block ? 3001 : 101;
    call.dtype = DType::BFloat16;
    call.memory = kind % 2 == 0 ? Memory::Allocated : Memory::Ordinary;
    call.in_place = true;
    Trial(group, call).check();
  }
}

// The smallest group that votes. Its sub-groups do not, and order their ranks the other way.
TEST(LargeGroup, ConformsOnUnevenHostsAndNamesTheRankThatDisagrees) {
  if (!TestNetwork::is_possible()) GTEST_SKIP() << "network namespaces need root";
  const TestNetwork network(3);
  constexpr int kSize = 33;
  const auto host_of = [](int rank) { return rank == 20 ? 2 : rank / 11 % 2; };
  InitOptions options{.master_address = TestNetwork::ipv4(0), .token = "secret"};
  options.reproducible = true;
  BareJob job(kSize, options, {[&](int rank) { network.enter(host_of(rank)); }, "shm+tcp"});
  job.start_all(
      [](Communicator& world) {
        try_every_collective(world);
        try_every_collective(world.split(world.rank() % 3, -world.rank()));
        world.barrier({.tag = world.rank() == 25 ? 1U : 0U});
      },
      [](InitOptions&) { setenv("TUTTI_CHUNK_BYTES", "1024", 1); });
  for (int rank = 0; rank < kSize; ++rank) job[rank].expect_error(ErrorKind::Mismatch, {25});
}

}  // namespace
}  // namespace tutti::test
