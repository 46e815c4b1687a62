#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <tutti/tutti.h>

#include "tests/support/launch.h"

namespace tutti::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;

Words launch(Words arguments) {
  arguments.insert(arguments.begin(), program_path("tutti-run"));
  return arguments;
}

/// Each rank is a shell that runs `script`.
Words launch(Words flags, const std::string& script) {
  flags.insert(flags.end(), {"sh", "-c", script});
  return launch(flags);
}

Words await_lines(const Process& job, std::size_t count) {
  EXPECT_TRUE(eventually([&] { return lines_of(job.out()).size() >= count; })) << job.err();
  return lines_of(job.out());
}

/// 'S', 'T' and so on; 'Z' for a process that is dead, reaped or not.
char state_of(const std::string& process) {
  std::string stat;
  std::getline(std::ifstream("/proc/" + process + "/stat"), stat);
  return stat.empty() ? 'Z' : stat[stat.rfind(')') + 2];
}

bool all_in_state(const Words& processes, char state) {
  return std::all_of(processes.begin(), processes.end(),
                     [&](const std::string& process) { return state_of(process) == state; });
}

/// Keeps a port from other tests, as tutti-run does from other jobs.
class ReservedPort {
 public:
  ReservedPort() : holder_(launch({"-n", "1"}, "echo $MASTER_PORT; exec sleep 600")) {}
  std::string master() const { return "127.0.0.1:" + await_lines(holder_, 1).at(0); }

 private:
  Process holder_;
};

TEST(Run, TellsEachRankItsPlaceAndHidesOuterLaunchers) {
  const Finished job =
      run(launch({"-n", "3"},
                 "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $MASTER_ADDR $TUTTI_ATTEMPT "
                 "$KEPT$TORCHELASTIC_RUN_ID$OMPI_COMM_WORLD_RANK$PMI_RANK$MPI_LOCALRANKID"),
          {{"RANK", "9"},
           {"KEPT", "kept"},
           {"TORCHELASTIC_RUN_ID", "x"},
           {"OMPI_COMM_WORLD_RANK", "1"},
           {"PMI_RANK", "1"},
           {"MPI_LOCALRANKID", "1"}});
  EXPECT_EQ(job.status, 0);
  EXPECT_EQ(job.err, "");
  EXPECT_THAT(lines_of(job.out),
              UnorderedElementsAre("0/3 0/3 127.0.0.1 0 kept", "1/3 1/3 127.0.0.1 0 kept",
                                   "2/3 2/3 127.0.0.1 0 kept"));
}

TEST(Run, JobsSideBySideShareNeitherPortNorSecret) {
  const Words command = launch({"-n", "1"}, "echo $MASTER_PORT; echo $TUTTI_TOKEN; exec sleep 600");
  const Process first(command, {{"TUTTI_TOKEN", "old"}});
  const Process second(command, {{"TUTTI_TOKEN", "old"}});
  const Words a = await_lines(first, 2);
  const Words b = await_lines(second, 2);
  EXPECT_NE(a.at(0), b.at(0));
  EXPECT_NE(a.at(1), b.at(1));
  EXPECT_EQ(a.at(1).size(), 64U);

  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(std::stoi(a[0]));
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  const int other = ::socket(AF_INET, SOCK_STREAM, 0);
  EXPECT_NE(::bind(other, reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  ::close(other);
}

TEST(Run, PassesTheProgramsArgumentsAndInputOn) {
  EXPECT_EQ(run(launch({"-n1", "--prefix", "printf", "%s|", "-n", "--help", "a b", "--", ""})).out,
            "[0] -n|--help|a b|--||\n");
  const Finished job = run({"sh", "-c", "echo typed | \"$0\" -n 2 --prefix -- cat", launch({})[0]});
  EXPECT_EQ(job.out, "[0] typed\n");
}

TEST(Run, PrintsItsVersionInsteadOfStartingAJob) {
  const Finished finished = run(launch({"-n", "2", "--version", "echo", "started"}));
  EXPECT_EQ(finished.status, 0);
  EXPECT_EQ(finished.out, std::string(tutti_version()) + '\n');
}

TEST(Run, KeepsLinesWhole) {
  const Finished job = run(launch({"-n", "3", "--prefix"}, R"(
      for i in 1 2 3; do printf "a$RANK"; printf e >&2; sleep 0.02; printf "b$RANK\n"; done
      head -c 200000 /dev/zero | tr '\0' $RANK)"));
  const Words lines = lines_of(job.out);
  EXPECT_EQ(lines.size(), 12U);
  for (const std::string rank : {"0", "1", "2"}) {
    const std::string prefix = '[' + rank + "] ";
    EXPECT_THAT(lines, Contains(prefix + 'a' + rank[0] + 'b' + rank[0]).Times(3));
    EXPECT_EQ(std::count(lines.begin(), lines.end(), prefix + std::string(200000, rank[0])), 1);
    EXPECT_THAT(lines_of(job.err), Contains(prefix + "eee"));
  }
}

TEST(Run, RanksSeeATerminalAndTheirProgressShowsAtOnce) {
  const int terminal = ::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  ASSERT_EQ(::unlockpt(terminal), 0);
  const Process job({"sh", "-c", R"(exec "$0" -n 1 sh -c "$1" >"$2")", launch({})[0],
                     R"(test -t 1 && ! test -t 2 && printf '\r50%%'; exec sleep 600)",
                     ::ptsname(terminal)});
  std::string shown;
  EXPECT_TRUE(eventually([&] {
    for (char letter = 0; ::read(terminal, &letter, 1) == 1;) shown += letter;
    return shown == "50%";
  })) << shown;
  ::close(terminal);
}

TEST(Run, EndsWhenTheReaderLeaves) {
  EXPECT_EQ(run({"sh", "-c", "\"$0\" -n 2 yes | head -n 1", launch({})[0]}).out, "y\n");
}

TEST(Run, DoesNotRestartIntoAClosedPipe) {
  const Finished job =
      run({"sh", "-c", "\"$0\" -n 2 --max-restarts 3 yes | head -n 1", launch({})[0]});
  EXPECT_THAT(lines_of(job.err), Contains(HasSubstr("not restarting, since the reader")));
  EXPECT_THAT(job.err, ::testing::Not(HasSubstr("(1 of 3)")));
}

TEST(Run, TakesMpirunsFlagButLeavesTheProgramsAlone) {
  EXPECT_EQ(run(launch({"-np", "2", "printf", "%s\n", "-np"})).out, "-np\n-np\n");
}

TEST(Run, ReportsOutputThatCouldNotBeWritten) {
  const Finished job = run({"sh", "-c", "\"$0\" -n 2 echo hello >/dev/full", launch({})[0]});
  EXPECT_EQ(job.status, 1);
  EXPECT_THAT(job.err, HasSubstr("output was lost: No space left"));
}

TEST(Run, NamesTheLimitThatKeepsItFromStartingARankOrAThread) {
  if (::geteuid() != 0) GTEST_SKIP() << "a user without other processes needs root";
  // The launcher and its guardian count too.
  for (const auto& [ranks, what] : {std::pair{"8", "cannot start rank"}, {"2", "cannot start"}}) {
    const Finished job =
        run({"prlimit", "--nproc=4", "setpriv", "--reuid=" + std::to_string(1'000'000 + ::getpid()),
             "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", launch({})[0], "-n",
             ranks, "--max-restarts=2", "sleep", "600"});
    EXPECT_EQ(job.status, 1);
    EXPECT_THAT(lines_of(job.err),
                ElementsAre(::testing::AllOf(HasSubstr(what), HasSubstr("4 (`ulimit -u`)"))));
  }
}

TEST(Run, EndsWithTheFirstCause) {
  const Finished exited = run(launch({"-n", "3"}, "[ $RANK = 1 ] && exit 7; exec sleep 600"));
  EXPECT_EQ(exited.status, 7);
  EXPECT_EQ(exited.err, "tutti-run: rank 1 exited with code 7\n");

  const Finished killed = run(launch({"-n", "3", "--grace", "0.1"},
                                     "trap '' TERM; [ $RANK = 2 ] && kill -9 $$; sleep 600"));
  EXPECT_EQ(killed.status, 128 + SIGKILL);
  EXPECT_EQ(killed.err, "tutti-run: rank 2 was killed by SIGKILL (signal 9)\n");
}

TEST(Run, AKilledRankOutranksTheSurvivorThatEndedFirst) {
  Process job(launch({"-n", "2"}, "trap 'exit 1' USR1; echo $RANK $$; sleep 600 & wait"));
  Words ranks = await_lines(job, 2);
  std::sort(ranks.begin(), ranks.end());
  ::kill(job.id(), SIGSTOP);
  for (const int rank : {0, 1}) {
    const std::string process = ranks.at(rank).substr(2);
    ::kill(std::stoi(process), rank == 0 ? SIGUSR1 : SIGKILL);
    EXPECT_TRUE(eventually([&] { return state_of(process) == 'Z'; }));
  }
  ::kill(job.id(), SIGCONT);
  EXPECT_THAT(job.wait().err, HasSubstr("rank 1 was killed by SIGKILL"));
}

TEST(Run, LeavesNoProcessBehind) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGKILL}) {
    Process job(launch({"-n", "2", "--grace", "0.1", "--max-restarts", "3"},
                       "trap '' INT TERM HUP; sleep 600 & echo $!; echo $$; wait"));
    const Words processes = await_lines(job, 4);
    ::kill(job.id(), signal);
    EXPECT_EQ(job.wait().status, 128 + signal);
    EXPECT_TRUE(eventually([&] { return all_in_state(processes, 'Z'); })) << signal;
    EXPECT_EQ(lines_of(job.out()).size(), 4U) << "it restarted";
  }
}

TEST(Run, EndsWhatAFinishedRankLeftRunning) {
  const Finished job = run(launch({"-n", "2"}, "setsid sleep 600 & echo $!"));
  EXPECT_EQ(job.status, 0);
  EXPECT_EQ(lines_of(job.out).size(), 2U);
  EXPECT_TRUE(all_in_state(lines_of(job.out), 'Z'));
}

TEST(Run, GivesRanksTimeToSaveEvenUnderAWrapper) {
  Process job(launch({"-n", "2", "--grace", "100"}, R"(
      sh -c 'trap "sleep 1.5; echo saved; exit" TERM; echo ready; while :; do sleep 0.05; done'
      echo unreachable)"));
  await_lines(job, 2);
  ::kill(job.id(), SIGTERM);
  const Finished end = job.wait();
  EXPECT_EQ(end.status, 128 + SIGTERM);
  EXPECT_THAT(lines_of(end.out), ElementsAre("ready", "ready", "saved", "saved"));
  EXPECT_THAT(end.err, EndsWith("tutti-run: stopped by SIGTERM (signal 15)\n"));
}

TEST(Run, SuspendsAndResumesItsRanks) {
  const Process job(launch({"-n", "2"}, "echo $$; exec sleep 600"));
  Words processes = await_lines(job, 2);
  processes.push_back(std::to_string(job.id()));
  ::kill(job.id(), SIGTSTP);
  EXPECT_TRUE(eventually([&] { return all_in_state(processes, 'T'); }));
  ::kill(job.id(), SIGCONT);
  EXPECT_TRUE(eventually([&] { return all_in_state(processes, 'S'); }));
}

TEST(Run, RestartsUpToTheLimit) {
  const std::string script = "echo $TUTTI_ATTEMPT; [ $RANK = 0 ] || [ $TUTTI_ATTEMPT = 2 ]";
  const Finished enough = run(launch({"-n", "2", "--max-restarts", "5"}, script));
  EXPECT_EQ(enough.status, 0);
  EXPECT_THAT(lines_of(enough.out), Contains("2").Times(2));
  EXPECT_THAT(enough.err, EndsWith("rank 1 exited with code 1; restarting (2 of 5)\n"));

  const Finished too_few = run(launch({"-n", "2", "--max-restarts", "1"}, script));
  EXPECT_EQ(too_few.status, 1);
  EXPECT_THAT(too_few.err, EndsWith("(1 of 1)\ntutti-run: rank 1 exited with code 1\n"));
}

TEST(Run, SaysOnceWhatIsWrongWithTheCommandLine) {
  const auto expect_refusal = [](const Words& arguments, int status, const char* words) {
    const Finished job = run(launch(arguments));
    EXPECT_EQ(job.status, status) << words;
    EXPECT_THAT(lines_of(job.err), ElementsAre(HasSubstr(words)));
  };
  expect_refusal({"-n", "4", "--max-restarts", "2", "./absent"}, 127, "cannot run ./absent");
  expect_refusal({"-n", "4", "/dev/null"}, 126, "Permission denied");
  expect_refusal({"true"}, 2, "is required");
  expect_refusal({"-n", "0", "true"}, 2, "range");
  expect_refusal({"-n", "2"}, 2, "no program");
  expect_refusal({"-n", "2", "--colour", "true"}, 2, "--colour");
  expect_refusal({"-n", "2", "--nnodes", "2", "true"}, 2, "needs --node-rank");
  expect_refusal({"-n", "2", "--node-rank", "1", "true"}, 2, "from 0 to 0");
  for (const char* grace : {"nan", "-nan", "inf", "-1", "1e99", "soon"}) {
    expect_refusal({"-n", "2", "--grace", grace, "true"}, 2, "--grace");
  }
  for (const char* master : {"host", "host:", ":80", "host:0", "host:80x", "host:65536", "::1"}) {
    expect_refusal({"-n", "2", "--master", master, "true"}, 2, "HOST:PORT");
  }
}

TEST(Run, NumbersRanksAcrossNodesAndKeepsTheUsersSecret) {
  const Finished job =
      run(launch({"-n", "2", "--nnodes", "3", "--node-rank", "2", "--master", "[::1]:4711"},
                 "echo $RANK/$WORLD_SIZE $LOCAL_RANK $MASTER_ADDR $MASTER_PORT $TUTTI_TOKEN"),
          {{"TUTTI_TOKEN", "mine"}});
  EXPECT_THAT(lines_of(job.out),
              UnorderedElementsAre("4/6 0 ::1 4711 mine", "5/6 1 ::1 4711 mine"));
}

Process start_node(const ReservedPort& port, const char* node, const char* ranks,
                   const std::string& script) {
  return Process(launch({"-n", ranks, "--max-restarts", "2", "--nnodes", "2", "--node-rank", node,
                         "--master", port.master()},
                        script),
                 {{"TUTTI_TOKEN", "shared"}, {"BENCH", program_path("tutti-bench")}});
}

TEST(Run, NodesRestartTogether) {
  // In attempt 0 node 0 never hears of the failure from its ranks; in attempt 1 they succeed.
  const std::string script = R"(case $TUTTI_ATTEMPT/$RANK in
      0/3 | 1/2) exit 5 ;; 0/*) exec sleep 600 ;; 1/*) exit ;; esac
      exec "$BENCH" all_reduce --sizes 8 -n 1 --rounds 1 --json)";
  const ReservedPort port;
  Process first = start_node(port, "0", "2", script);
  Process second = start_node(port, "1", "2", script);
  for (const Finished& node : {first.wait(), second.wait()}) {
    EXPECT_EQ(node.status, 0);
    EXPECT_THAT(lines_of(node.err),
                ElementsAre("tutti-run: node 1: rank 3 exited with code 5; restarting (1 of 2)",
                            "tutti-run: node 1: rank 2 exited with code 5; restarting (2 of 2)"));
  }
  EXPECT_THAT(first.out(), HasSubstr("\"world_size\":4"));
}

TEST(Run, ANodeEndsWhenAnothersLauncherStopsOrDies) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    const ReservedPort port;
    Process first = start_node(port, "0", "1", "echo up; exec sleep 600");
    Process second = start_node(port, "1", "1", "echo up; exec sleep 600");
    await_lines(second, 1);
    ::kill(second.id(), signal);
    const Finished end = first.wait();
    EXPECT_NE(end.status, 0);
    EXPECT_THAT(lines_of(end.err),
                ElementsAre(HasSubstr(signal == SIGTERM ? "node 1: stopped by SIGTERM"
                                                        : "lost the tutti-run of node 1")));
  }
}

TEST(Run, NodesThatDifferAreRefused) {
  const ReservedPort port;
  Process first = start_node(port, "0", "1", "true");
  Process second = start_node(port, "1", "2", "true");
  for (const Finished& node : {first.wait(), second.wait()}) {
    EXPECT_EQ(node.status, 1);
    EXPECT_THAT(node.err, HasSubstr("node 1 has -n 2"));
  }
}

}  // namespace
}  // namespace tutti::test
