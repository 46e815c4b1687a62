// Start-up behind names, firewalls, forwarded ports and limits.
#include <unistd.h>

#include <array>
#include <fstream>
#include <map>

#include "backends/bootstrap/topology.h"
#include "backends/net/socket.h"
#include "core/base/wire.h"
#include "tests/backends/bare_job.h"
#include "tests/backends/cluster.h"
#include "tests/support/errors.h"
#include "tests/support/paths.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

using detail::Address;
using detail::Deadline;
using detail::Link;

Variables rank_variables(int rank, int size, const std::string& master,
                         const Variables& changes = {}) {
  return merged({{"RANK", std::to_string(rank)},
                 {"WORLD_SIZE", std::to_string(size)},
                 {"MASTER_ADDR", master},
                 {"TUTTI_TOKEN", "secret"}},
                changes);
}

/// Packets for `address` vanish, as at a firewall.
std::string drop_packets_to(const std::string& address) {
  return "ip neighbour replace " + address + " lladdr 02:00:00:00:00:01 dev eth0 nud permanent;";
}

/// Serves `port` for ever: `serve` gets the index of a connection that has something to read, and
/// says whether it goes on.
void serve_port(int port, const std::function<void(std::vector<Link>&, Link)>& admit,
                const std::function<bool(std::vector<Link>&, std::size_t)>& serve) {
  const detail::Descriptor listener = detail::listen_on(Address::any(port));
  std::vector<Link> links;
  for (Deadline deadline(detail::kForever);;) {
    std::vector<pollfd> watched;
    watched.reserve(links.size() + 1);
    for (const Link& link : links) watched.push_back(link.watch(POLLIN));
    watched.push_back({listener.get(), POLLIN, 0});
    deadline.await(watched);
    for (std::size_t index = 0; index < links.size(); ++index) {
      if (watched[index].revents != 0 && !serve(links, index)) links[index] = {};
    }
    if (Link link = detail::accept_from(listener.get())) admit(links, std::move(link));
  }
}

/// Forwards one port, as a Service or an ssh tunnel does. Links 2i and 2i + 1 are a pair.
void forward_port(int port, const std::string& host) {
  Deadline deadline(detail::kForever);
  serve_port(
      port,
      [&](std::vector<Link>& links, Link caller) {
        Link callee = connect_to(Address::numeric(host, port).value(), deadline);
        if (!callee) return;
        links.push_back(std::move(caller));
        links.push_back(std::move(callee));
      },
      [&](std::vector<Link>& links, std::size_t index) {
        std::array<char, 4096> bytes{};
        const auto size = links[index].receive(std::as_writable_bytes(std::span(bytes)));
        if (size && send_all(links[index ^ 1], {bytes.data(), *size}, deadline)) return true;
        links[index ^ 1] = {};
        return false;
      });
}

/// As much of torchrun's store as Tutti uses, for one key. It ends after `checks` checks.
void play_torch_store(int port, int checks) {
  Deadline deadline(detail::kForever);
  std::string value;
  serve_port(
      port, [](std::vector<Link>& links, Link caller) { links.push_back(std::move(caller)); },
      [&](std::vector<Link>& links, std::size_t index) {
        const Link& link = links[index];
        const std::optional<std::string> request = receive_exactly(link, 1, deadline);
        if (!request) return false;
        if (request->front() == 0) return receive_exactly(link, 4, deadline).has_value();
        if (request->front() == 5) receive_exactly(link, 8, deadline);
        receive_text(link, 4096, deadline);
        if (request->front() == 1) value = receive_text(link, 4096, deadline).value();
        if (request->front() == 3) send_all(link, detail::pack(value), deadline);
        if (request->front() != 5) return true;
        if (checks-- == 0) _exit(0);
        return send_all(link, detail::pack(value.empty()), deadline);
      });
}

Variables torchrun_variables(int rank, const std::string& master) {
  return rank_variables(rank, 2, master,
                        {{"TORCHELASTIC_RUN_ID", "none"},
                         {"TORCHELASTIC_USE_AGENT_STORE", "True"},
                         {"LOCAL_WORLD_SIZE", "1"}});
}

TEST_F(Cluster, Node0MayCallItselfLocalhost) {
  for (const char* restarts : {"0", "1"}) {
    std::deque<Process> nodes;
    for (const int node : {0, 1}) {
      const std::string master = node == 0 ? "localhost" : TestNetwork::ipv4(0);
      nodes.emplace_back(on(node, {program_path("tutti-run"), "-n", "2", "--nnodes", "2",
                                   "--node-rank", std::to_string(node), "--master",
                                   master + ":29500", "--max-restarts", restarts, probe_path()}),
                         Variables{{"TUTTI_TOKEN", "secret"}});
    }
    expect_one_job(nodes, 4);
  }
}

TEST_F(Cluster, TheMasterMayBeBehindAServiceOrATunnel) {
  const Fork service([&] {
    network->enter(2);
    forward_port(29500, TestNetwork::ipv4(0));
  });
  for (const auto& [host, master] :
       std::map<int, std::string>{{1, TestNetwork::ipv4(2)}, {2, "127.0.0.1"}}) {
    std::deque<Process> ranks;
    for (int rank = 0; rank < 4; ++rank) {
      ranks.emplace_back(
          on(rank < 2 ? 0 : host),
          rank_variables(rank, 4, master, {{"TUTTI_BACKEND", "tcp"}, {"LOCAL_WORLD_SIZE", "2"}}));
    }
    expect_one_job(ranks, 4);
  }
}

TEST_F(Cluster, TorchrunsStoreMayBeBehindAServiceOrOnLocalhost) {
  for (const int host : {2, 0}) {
    const Fork store([&] {
      network->enter(host);
      play_torch_store(29500, -1);
    });
    std::deque<Process> ranks;
    for (const int rank : {0, 1}) {
      ranks.emplace_back(
          on(rank), torchrun_variables(rank, rank == host ? "localhost" : TestNetwork::ipv4(host)));
    }
    expect_one_job(ranks, 2);
  }
}

TEST_F(Cluster, AStoreThatEndsIsNotBlamedOnPyTorch) {
  const Fork store([&] {
    network->enter(0);
    play_torch_store(29500, 2);
  });
  const Finished finished = run(on(1), torchrun_variables(1, TestNetwork::ipv4(0)));
  expect_refusal(finished, "store stopped answering");
  EXPECT_THAT(finished.err, testing::Not(testing::HasSubstr("2.2")));
}

// One test, since each of these takes ten seconds.
TEST_F(Cluster, WaitsThatMayBeInVainSayWhy) {
  const Scratch scratch;
  const std::string hosts = scratch.write("hosts", "");
  std::deque<Process> unresolved;
  for (const int rank : {0, 1}) {
    unresolved.emplace_back(
        on(rank, {"unshare", "--mount", "sh", "-c", R"(mount --bind "$1" /etc/hosts && exec "$0")",
                  probe_path(), hosts}),
        rank_variables(rank, 2, "master-pod"));
  }

  // Without a secret, a job that names loopback is not opened to the network.
  const Process on_loopback(
      on(0),
      rank_variables(0, 2, "localhost",
                     {{"MASTER_PORT", "7001"}, {"LOCAL_WORLD_SIZE", "1"}, {"TUTTI_TOKEN", ""}}));
  const Process elsewhere(on(1), rank_variables(1, 2, "localhost", {{"MASTER_PORT", "7001"}}));

  Process in_shell(on(0), {{"SLURM_PROCID", "0"},
                           {"SLURM_STEP_NUM_TASKS", "4"},
                           {"SLURM_STEP_NUM_NODES", "1"},
                           {"SLURM_PTY_PORT", "1"}});

  // Host 1 reaches host 2 only through a port that host 0 forwards.
  network->run_on(1, drop_packets_to(TestNetwork::ipv4(2)) + drop_packets_to(TestNetwork::ipv6(2)));
  const Fork gateway([&] {
    network->enter(0);
    forward_port(7002, TestNetwork::ipv4(2));
  });
  Process hidden(on(2), rank_variables(0, 2, TestNetwork::ipv4(0), {{"MASTER_PORT", "7002"}}));
  Process outside(on(1), rank_variables(1, 2, TestNetwork::ipv4(0), {{"MASTER_PORT", "7002"}}));

  expect_warning(unresolved[0], "still waiting for rank 1 of 2");
  expect_warning(unresolved[1], "\"master-pod\" does not resolve");
  std::ofstream(hosts) << TestNetwork::ipv4(0) << " master-pod\n";
  expect_one_job(unresolved, 2);
  expect_warning(on_loopback, "listens on loopback only");
  expect_warning(elsewhere, "Loopback leads to it only on its own host");
  expect_refusal(in_shell.wait(), "from the shell of `srun --pty`");
  expect_refusal(outside.wait(), "Let the range in TUTTI_PORTS through");
  expect_refusal(hidden.wait(), "rank 1 died, froze or gave up");
}

TEST_F(Cluster, AFirewalledFirstAddressIsPassedOver) {
  network->run_on(1, drop_packets_to(TestNetwork::ipv4(0)));
  BareJob job(4, {.master_address = TestNetwork::ipv6(0), .token = "secret"});
  job.start_all(
      [](Communicator& outer) {
        Communicator inner =
            init({.rank = outer.rank(), .size = 4, .all_gather = [&](const std::string& mine) {
                    return outer.all_gather_strings(mine);
                  }});
        EXPECT_EQ(inner.size(), 4);
        sum_ranks(inner);
      },
      [&](InitOptions& options) { network->enter(*options.rank / 3); });
  job.expect_success();
}

TEST_F(Cluster, AFullListenQueueOnlySlowsStartUp) {
  for (const int host : {0, 1}) network->run_on(host, "echo 1 >/proc/sys/net/core/somaxconn");
  BareJob job(12, {.backend = "tcp", .master_address = TestNetwork::ipv4(0), .token = "secret"});
  job.start_all(sum_ranks, [&](InitOptions& options) { network->enter(*options.rank % 2); });
  job.expect_success();
}

TEST_F(Cluster, HostsAreNotTakenForLoopbackBecauseTheFirstAndLastRankShareOne) {
  for (const int middle : {0, 1}) {
    BareJob job(3, {.master_address = TestNetwork::ipv4(0), .token = "secret"});
    job.start_all(
        [&](Communicator& world) {
          const detail::Topology topology = detail::discover_topology(
              {.rank = world.rank(), .size = 3, .meeting = detail::Meeting::Callback},
              detail::Settings({}),
              {[&](const std::string& mine) { return world.all_gather_strings(mine); }});
          EXPECT_EQ(topology.network.is_loopback, middle == 0);
        },
        [&](InitOptions& options) { network->enter(options.rank == 1 ? middle : 0); });
    job.expect_success();
  }
}

TEST_F(Cluster, AllListenersStayInTheRangeOfPorts) {
  // Only the master port and the range can be reached.
  for (const int host : {0, 1}) {
    network->run_on(host,
                    "ip rule add pref 1 ipproto tcp sport 7000-7002 lookup main;"
                    "ip rule add pref 1 ipproto tcp dport 7000-7002 lookup main;"
                    "ip rule add pref 2 ipproto tcp prohibit; ip -6 address flush eth0");
  }
  BareJob job(4, {.backend = "tcp",
                  .master_address = TestNetwork::ipv4(0),
                  .token = "secret",
                  .ports = "7001-7002"});
  job.start_all(
      [](Communicator& world) {
        Communicator part = world.split(world.rank() / 2);
        sum_ranks(part);
        sum_ranks(world);
      },
      [&](InitOptions& options) {
        network->enter(*options.rank % 2);
        options.master_port = 7000;
        setenv("TUTTI_PORTS", "9000-9100", 1);  // The option wins.
      });
  job.expect_success();
}

TEST_F(Cluster, ARangeOfPortsThatIsTooSmallIsNamed) {
  std::deque<Process> ranks;
  for (int rank = 0; rank < 3; ++rank) {
    ranks.emplace_back(on(0),
                       rank_variables(rank, 3, "localhost",
                                      {{"TUTTI_BACKEND", "tcp"}, {"TUTTI_PORTS", "7000-7000"}}));
  }
  std::string errors;
  for (Process& rank : ranks) {
    EXPECT_EQ(rank.wait().status, 1);
    errors += rank.err();
  }
  EXPECT_THAT(errors, testing::HasSubstr("the ports 7000-7000 are all taken"));
}

TEST(Ports, MustBeARange) {
  for (const std::string text :
       {"7000", "7000-", "-7000", "0-9", "9-8", "1-65536", "1-2-3", "a-b"}) {
    expect_refusal(run({probe_path()}, {{"TUTTI_PORTS", text}}), "TUTTI_PORTS is \"" + text);
    expect_error(ErrorKind::InvalidArgument, {"option ports", text},
                 [&] { init({.ports = text}); });
  }
}

TEST(OpenFiles, TheSoftLimitIsRaised) {
  std::deque<Process> job;
  job.emplace_back(
      Words{"sh", "-c", R"(ulimit -Sn 12; exec "$0" -n 8 sh -c 'ulimit -Sn 12; exec "$0"' "$1")",
            program_path("tutti-run"), probe_path()},
      Variables{{"TUTTI_BACKEND", "tcp"}});
  expect_one_job(job, 8);
}

TEST(OpenFiles, AJobThatCannotFitIsRefusedBeforeAnyWait) {
  const auto limited = [](Words command) {
    command.insert(command.begin(), {"sh", "-c", R"(ulimit -n 64; exec "$@")", "sh"});
    return command;
  };
  const FreePort port;
  for (const int rank : {0, 1}) {
    expect_refusal(run(limited({probe_path()}),
                       rank_variables(rank, 60, "localhost",
                                      {{"MASTER_PORT", std::to_string(port.number())}})),
                   "open files, but the hard limit is 64");
  }
  expect_refusal(run(limited({program_path("tutti-run"), "-n", "40", "true"})),
                 "starting 40 ranks needs at least");
}

}  // namespace
}  // namespace tutti::test
