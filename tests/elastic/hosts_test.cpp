// Elastic jobs on several hosts, which are network namespaces.
#include <csignal>
#include <filesystem>
#include <optional>

#include <fmt/core.h>

#include "tests/backends/cluster.h"
#include "tests/elastic/by_hand.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;

class ElasticHosts : public Cluster {
 protected:
  static Variables variables() {
    return {{"MASTER_ADDR", TestNetwork::ipv4(0)},
            {"TUTTI_TOKEN", "secret"},
            {"TUTTI_HEARTBEAT_TIMEOUT", "4"}};
  }

  /// Rank r runs on `hosts[r]`.
  void start(ByHand& job, const std::vector<int>& hosts) const {
    job.hold();
    std::vector<int> workers;
    for (int rank = 0; rank < std::ssize(hosts); ++rank) {
      job.start(rank, {}, on(hosts[rank], {}));
      workers.push_back(rank);
    }
    job.await_holding(workers);
  }
};

TEST_F(ElasticHosts, OnlyTheMajorityOfASplitNetworkGoesOn) {
  ByHand job(5, 1, variables());
  start(job, {0, 0, 1, 1, 2});
  network->cut_link(0);
  job.expect_failure({0, 1}, "has lost ranks 2-4 of 5, and is no majority");
  job.await_holding({2, 3, 4});

  // The master's host is out of reach, so a newcomer finds the job at its own host's door.
  job.start(0, {}, on(2, {}));
  job.await_holding({2, 3, 4, 5});
  network->mend_link(0);
  job.start(1, {}, on(0, {}));
  job.await_holding({2, 3, 4, 5, 6});
  job.release();
  job.expect_finish({2, 3, 4, 5, 6});
  EXPECT_THAT(job[2].out(), HasSubstr("on shm+tcp"));
}

TEST_F(ElasticHosts, OfTwoHalvesThatWithRankZeroGoesOn) {
  ByHand job(4, 2, variables());
  start(job, {1, 0, 0, 1});
  network->cut_link(1);
  job.release();
  job.expect_failure({1, 2}, "is no majority");
  job.expect_finish({0, 3});
}

TEST_F(ElasticHosts, AnyNodeOfTuttiRunDiesAndComesBack) {
  const Scratch folder;
  folder.write("hold", "");
  std::array<std::optional<Process>, 3> nodes;
  const auto start_node = [&](int node) {
    Words command = tutti_run(2);
    command.insert(command.end(),
                   {"--nnodes", "3", "--node-rank", std::to_string(node), "--min-ranks", "2",
                    "--master", TestNetwork::ipv4(0) + ":29500", worker_path(), folder.path()});
    nodes[node].emplace(on(node, command), variables());
  };
  const auto await_size = [&](int node, int size) {
    const std::string end = fmt::format(" of {}\n", size);
    EXPECT_TRUE(eventually([&] { return nodes[node]->out().ends_with(end); }))
        << nodes[node]->out() << nodes[node]->err();
  };
  for (const int node : {0, 1, 2}) start_node(node);
  await_size(2, 6);
  nodes[0].reset();
  await_size(2, 4);
  nodes[1].reset();
  await_size(2, 2);
  start_node(1);
  await_size(2, 4);
  start_node(0);
  await_size(2, 6);

  std::filesystem::remove(folder.path("hold"));
  std::vector<Finished> ends;
  ends.reserve(nodes.size());
  for (std::optional<Process>& node : nodes) ends.push_back(node->wait());
  const std::string weights = undisturbed(6);
  for (const Finished& finished : ends) {
    EXPECT_EQ(finished.status, 0) << finished.err;
    EXPECT_THAT(finished.out, testing::AllOf(HasSubstr(weights), HasSubstr(" of 6 on shm+tcp")));
  }
  EXPECT_THAT(ends[0].out, testing::Not(HasSubstr("after step 0")));
}

}  // namespace
}  // namespace tutti::test
