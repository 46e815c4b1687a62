#include <algorithm>
#include <cstdlib>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "backends/bootstrap/launcher.h"
#include "backends/mpi/mpi_world.h"
#include "core/base/environment.h"
#include "tests/backends/bare_job.h"
#include "tests/support/errors.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

using detail::Meeting;
using testing::HasSubstr;
using Command = std::vector<std::string>;

std::string probe() { return program_path("tests/backends/probe"); }

void expect_three_ranks(const Finished& finished, const std::string& launcher,
                        const std::string& backend = "shm") {
  EXPECT_EQ(finished.status, 0) << finished.err;
  std::vector<std::string> expected(3);
  for (int rank = 0; rank < 3; ++rank)
    expected[rank] =
        fmt::format("rank {0} of 3, local {0}, {1}, {2}, sum 6", rank, launcher, backend);
  EXPECT_THAT(lines_of(finished.out), testing::UnorderedElementsAreArray(expected));
}

bool is_installed(const std::string& program) {
  return run({"sh", "-c", "command -v " + program}).status == 0;
}

/// What a process with these variables takes itself for.
detail::Launch launch_with(const Variables& variables) {
  struct Restore {
    const Variables& variables;
    ~Restore() {
      for (const auto& variable : variables) unsetenv(variable.first.c_str());
    }
  } restore{variables};
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  return detail::detect_launch({}, "open-mpi");
}

TEST(Variables, NoneMeansAlone) {
  EXPECT_EQ(run({probe()}).out, "rank 0 of 1, local 0, none, shm, sum 1\n");
}

TEST(Variables, BareOnesHaveDefaults) {
  const detail::Launch launch = launch_with({{"RANK", "1"}, {"WORLD_SIZE", "4"}});
  EXPECT_EQ(launch.rank, 1);
  EXPECT_EQ(launch.master_address, "localhost");
  EXPECT_EQ(launch.master_port, 29500);
}

TEST(Variables, BareOnesStartAJob) {
  const FreePort port;
  const auto of_rank = [&](const char* rank) -> Variables {
    return {{"RANK", rank},
            {"WORLD_SIZE", "2"},
            {"LOCAL_RANK", "0"},
            {"MASTER_PORT", std::to_string(port.number())},
            {"TUTTI_BACKEND", "tcp"}};
  };
  Process second({probe()}, of_rank("1"));
  EXPECT_EQ(run({probe()}, of_rank("0")).out, "rank 0 of 2, local 0, environment, tcp, sum 3\n");
  EXPECT_EQ(second.wait().out, "rank 1 of 2, local 0, environment, tcp, sum 3\n");
}

TEST(Variables, MalformedOrHalfSetOnesAreNamed) {
  const std::vector<std::pair<Variables, std::string>> cases = {
      {{{"RANK", "1"}}, "RANK is set but WORLD_SIZE is not"},
      {{{"WORLD_SIZE", "2"}}, "WORLD_SIZE is set but RANK is not"},
      {{{"LOCAL_RANK", "0"}}, "LOCAL_RANK is set"},
      {{{"RANK", "one"}, {"WORLD_SIZE", "2"}}, "RANK is \"one\""},
      {{{"RANK", "2"}, {"WORLD_SIZE", "2"}}, "RANK is 2, but WORLD_SIZE is 2"},
      {{{"RANK", "0"}, {"WORLD_SIZE", "0"}}, "WORLD_SIZE is \"0\""},
      {{{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"LOCAL_RANK", "-1"}}, "LOCAL_RANK is \"-1\""},
      {{{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_PORT", "70000"}}, "MASTER_PORT is \"70000\""},
      {{{"TUTTI_TIMEOUT", "10s"}}, "TUTTI_TIMEOUT is \"10s\""},
      {{{"TUTTI_TIMEOUT", "nan"}}, "TUTTI_TIMEOUT is \"nan\""},
      {{{"TUTTI_HEARTBEAT_TIMEOUT", "nan"}}, "TUTTI_HEARTBEAT_TIMEOUT is \"nan\""},
      {{{"TUTTI_HEARTBEAT_TIMEOUT", "0"}}, "TUTTI_HEARTBEAT_TIMEOUT"},
      {{{"TUTTI_REPRODUCIBLE", "yes"}}, "TUTTI_REPRODUCIBLE"},
      {{{"TUTTI_LOG", "loud"}}, "TUTTI_LOG"},
      {{{"TUTTI_INTERFACE", "nosuch0"}}, "TUTTI_INTERFACE is \"nosuch0\""},
  };
  for (const auto& [variables, message] : cases) {
    const Finished finished = run({probe()}, variables);
    EXPECT_EQ(finished.status, 1) << message;
    EXPECT_THAT(finished.err, HasSubstr(message));
  }
}

TEST(Variables, TheInnermostLauncherWins) {
  Variables variables = {{"SLURM_PROCID", "4"},
                         {"SLURM_STEP_NUM_TASKS", "5"},
                         {"SLURM_STEP_NUM_NODES", "1"},
                         {"WORLD_SIZE", "9"},
                         {"PMI_RANK", "4"},
                         {"PMI_SIZE", "5"}};
  EXPECT_EQ(launch_with(variables).launcher, "slurm");
  variables["RANK"] = "3";
  EXPECT_EQ(launch_with(variables).launcher, "environment");
  variables.insert({{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}});
  EXPECT_EQ(launch_with(variables).meeting, Meeting::Mpi);
  variables.insert({{"TORCHELASTIC_RUN_ID", "none"}, {"MASTER_ADDR", "localhost"}});
  EXPECT_EQ(launch_with(variables).rank, 3);
}

TEST(Variables, ABatchScriptIsNoRank) {
  EXPECT_EQ(launch_with({{"SLURM_JOB_ID", "7"}, {"SLURM_NTASKS", "8"}, {"SLURM_PROCID", "0"}}).size,
            1);
}

TEST(Variables, SeveralSlurmNodesNeedAMaster) {
  expect_error(ErrorKind::Startup, {"MASTER_ADDR"}, [] {
    launch_with(
        {{"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "4"}, {"SLURM_STEP_NUM_NODES", "2"}});
  });
}

Finished two_ranks(const std::string& mode, const std::string& backend) {
  return run({program_path("tutti-run"), "-n", "2", program_path("tests/backends/exiting"), mode},
             {{"TUTTI_BACKEND", backend}});
}

TEST(Exit, GivesUpPendingCallsBeforeTheirBuffersAreFreed) {
  for (const char* backend : {"shm", "tcp"}) {
    const Finished finished = two_ranks("pending", backend);
    EXPECT_EQ(finished.status, 1);
    EXPECT_THAT(finished.err, HasSubstr("rank 1 exited while rank 0 still waits"));
  }
}

TEST(Exit, LetsAStaticObjectMakeALastCall) {
  for (const char* backend : {"shm", "tcp"}) {
    const Finished finished = two_ranks("last-call", backend);
    EXPECT_EQ(finished.status, 0) << finished.err;
    EXPECT_EQ(finished.out, "sum 2\nsum 2\n");
  }
}

TEST(Launchers, Mpich) {
  if (!is_installed("mpiexec.hydra")) GTEST_SKIP() << "MPICH is not installed";
  Process beside({"mpiexec.hydra", "-np", "3", probe()});
  expect_three_ranks(run({"mpiexec.hydra", "-np", "3", "sh", "-c", probe() + "; true"}), "mpich");
  expect_three_ranks(beside.wait(), "mpich");
}

TEST(Launchers, Slurm) {
  if (!detail::env_text("TUTTI_TEST_SLURM"))
    GTEST_SKIP() << "set TUTTI_TEST_SLURM=1 where srun may start jobs";
  expect_three_ranks(run({"srun", "--nodes=1", "--ntasks=3", "--overcommit", probe()}), "slurm");
}

TEST(Launchers, TorchrunAlsoAfterARestart) {
  const auto python = detail::env_text("TUTTI_PYTHON");
  if (!python) GTEST_SKIP() << "set TUTTI_PYTHON to a Python that has PyTorch";
  const FreePort port;
  for (const Command& meeting :
       {Command{"--master-addr=127.0.0.1", "--master-port=" + std::to_string(port.number())},
        Command{"--standalone", "--local-addr=127.0.0.1"}}) {
    expect_three_ranks(
        run({*python, "-m", "torch.distributed.run", meeting[0], meeting[1], "--nproc-per-node=3",
             "--max-restarts=1", "--no-python", probe(), "first-attempt"}),
        "torchrun");
  }
}

#ifdef TUTTI_TEST_MPIRUN
Finished under_mpirun(const char* ranks, const Command& program, const Variables& variables = {}) {
  Command command = {"env", TUTTI_TEST_MPIRUN, "-np", ranks};
  command.insert(command.end(), program.begin(), program.end());
  return run(command, variables);
}

TEST(Launchers, MpirunWithEachBackend) {
  for (const std::string backend : {"shm", "tcp", "mpi"}) {
    expect_three_ranks(
        under_mpirun("3", {probe()},
                     {{"TUTTI_BACKEND", backend}, {"RANK", "7"}, {"WORLD_SIZE", "9"}}),
        detail::mpi_launcher(), backend);
  }
}

TEST(Launchers, AnMpiProgramMayEncrypt) {
  const Finished finished = under_mpirun("4", {program_path("tests/backends/mpi_host")},
                                         {{"TUTTI_BACKEND", "tcp"},
                                          {"TUTTI_INTERFACE", "lo"},
                                          {"TUTTI_ENCRYPT", "1"},
                                          {"TUTTI_TOKEN", std::string(32, 't')}});
  EXPECT_EQ(finished.status, 0) << finished.err;
  EXPECT_THAT(finished.out, testing::HasSubstr("rank 3 is 0 of 2, tcp, total 12"));
}

TEST(Launchers, AnMpiProgramHandsOverItsCommunicator) {
  for (const std::string backend : {"shm", "mpi"}) {
    const Finished finished =
        under_mpirun("4", {program_path("tests/backends/mpi_host")}, {{"TUTTI_BACKEND", backend}});
    EXPECT_EQ(finished.status, 0) << finished.err;
    EXPECT_THAT(
        lines_of(finished.out),
        testing::AllOf(testing::SizeIs(4), testing::Contains("rank 3 is 0 of 2, " + backend +
                                                             ", total 12, 0 new threads")));
  }
}

TEST(MpiFaults, ExitWithACallPendingIsALostRank) {
  const Finished finished = under_mpirun("2", {program_path("tests/backends/exiting"), "pending"},
                                         {{"TUTTI_BACKEND", "mpi"}});
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.err, HasSubstr("rank 1 exited while rank 0 still waits"));
}

TEST(MpiFaults, EndTheJobWithTheirCause) {
  const Variables variables = {{"TUTTI_BACKEND", "mpi"}, {"TUTTI_HEARTBEAT_TIMEOUT", "2"}};
  const std::map<std::string, std::string> messages = {
      {"mismatch", "rank 1      all_reduce(float32[100000], max)"},
      {"return", "rank 1 left"},
      {"stop", "rank 1 has been silent"},
      {"late", "rank 1 did not arrive"},
  };
  for (const auto& [fault, message] : messages) {
    const Finished finished = under_mpirun("3", {probe(), fault}, variables);
    EXPECT_NE(finished.status, 0) << fault;
    EXPECT_THAT(finished.err, HasSubstr(message));
  }
}

TEST(MpiFaults, AKilledRankIsNamed) {
  // The launcher would end the others before they can speak, so a shell hides each rank's end from
  // it until all three have ended.
  const Scratch scratch;
  const std::string script = R"sh("$0" kill; status=$?; echo >>"$1"
      while [ "$(wc -l <"$1")" -lt 3 ]; do sleep 0.05; done; exit $status)sh";
  const Finished finished = under_mpirun(
      "3", {"sh", "-c", script, probe(), scratch.write("ended", "")}, {{"TUTTI_BACKEND", "mpi"}});
  EXPECT_NE(finished.status, 0);
  EXPECT_THAT(lines_of(finished.err), testing::Contains(HasSubstr("rank 1 died")).Times(2));
}

// Open MPI 4's mpirun may crash or hang if a job fails while one of its ranks is finalising.
TEST(MpiFaults, NoRankFinalisesUnlessAllDo) {
  const std::string program = program_path("tests/backends/mpi_finalizing");
  const Finished together = under_mpirun("3", {program});
  EXPECT_EQ(together.status, 0) << together.err;
  EXPECT_THAT(lines_of(together.err), testing::Contains("MPI_Finalize goes on").Times(3));

  const Finished early = under_mpirun("3", {program, "early"});
  EXPECT_NE(early.status, 0);
  EXPECT_THAT(early.err, HasSubstr("rank 1 left"));
  EXPECT_THAT(early.err, testing::Not(HasSubstr("MPI_Finalize goes on")));
}
#endif

}  // namespace
}  // namespace tutti::test
