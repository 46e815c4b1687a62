// Schedulers and launchers, played by their variables.
#include <unistd.h>

#include <cstdlib>

#include "backends/bootstrap/launcher.h"
#include "backends/bootstrap/slurm.h"
#include "backends/mpi/mpi_world.h"
#include "backends/net/socket.h"
#include "tests/backends/bare_job.h"
#include "tests/backends/cluster.h"
#include "tests/support/paths.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

/// Of a step on one node, in a job that no other test has.
Variables slurm_task(int rank, int size, const Variables& changes = {}) {
  return merged({{"SLURM_JOB_ID", std::to_string(getpid())},
                 {"SLURM_STEP_ID", "0"},
                 {"SLURM_PROCID", std::to_string(rank)},
                 {"SLURM_STEP_NUM_TASKS", std::to_string(size)},
                 {"SLURM_STEP_NUM_NODES", "1"}},
                changes);
}

/// Of a step with one task on each of two hosts.
Variables slurm_task_of_job(int job, int rank, const Variables& changes = {}) {
  return slurm_task(rank, 2,
                    merged({{"SLURM_JOB_ID", std::to_string(job)},
                            {"SLURM_STEP_NUM_NODES", "2"},
                            {"SLURM_NODEID", std::to_string(rank)},
                            {"SLURM_STEP_NODELIST", "10.77.0.[1-2]"},
                            {"TUTTI_TOKEN", "secret"}},
                           changes));
}

Words under_tutti_run(Words flags) {
  flags.insert(flags.begin(), program_path("tutti-run"));
  flags.push_back(probe_path());
  return flags;
}

TEST(Slurm, TheFirstHostOfAListIsFound) {
  const std::map<std::string, std::string> firsts = {{"a", "a"},
                                                     {"a,b", "a"},
                                                     {"gpu[03-05,08],cpu1", "gpu03"},
                                                     {"n[7,9]", "n7"},
                                                     {"r[1-2]n[05-06]-ib,x[1-2]", "r1n05-ib"},
                                                     {"n[1", "n1"},
                                                     {"", ""}};
  for (const auto& [list, first] : firsts) EXPECT_EQ(detail::first_host(list), first);
}

TEST(Slurm, ABatchScriptThatAStepSubmittedIsAlone) {
  const Variables script = slurm_task(0, 4,
                                      {{"ENVIRONMENT", "BATCH"},
                                       {"SLURM_GTIDS", "0"},
                                       {"SLURM_STEP_TASKS_PER_NODE", "3,1"},
                                       {"PMI_RANK", "3"},
                                       {"PMIX_RANK", "3"}});
  expect_alone(run({probe_path()}, script), IsEmpty());
  expect_alone(run(under_tutti_run({"-n", "1"}), script), IsEmpty());

  // With one task on each node, only the title of the script's parent tells.
  expect_alone(run({"bash", "-c", R"(exec -a 'slurmstepd: [7.batch]' bash -c "$0" "$1")",
                    R"(sh -c 'SLURM_TASK_PID=$$ exec "$0"' "$0"; exit)", probe_path()},
                   merged(script, {{"SLURM_STEP_TASKS_PER_NODE", "1(x4)"}})),
               IsEmpty());
}

TEST(Slurm, TasksOfABatchScriptOrOnATerminalAreRanks) {
  for (const Variables& inherited :
       {Variables{
            {"ENVIRONMENT", "BATCH"}, {"SLURM_GTIDS", "0,1"}, {"SLURM_STEP_TASKS_PER_NODE", "2"}},
        Variables{{"SLURM_PTY_PORT", "1"}}}) {
    std::deque<Process> tasks;
    for (const int rank : {0, 1}) {
      tasks.emplace_back(Words{"sh", "-c", R"(SLURM_TASK_PID=$$ "$0"; exit)", probe_path()},
                         slurm_task(rank, 2, inherited));
    }
    expect_one_job(tasks, 2);
  }
}

TEST(Slurm, AProgramInTheShellOfSrunPtyIsAloneAndSaysSo) {
  const auto typed = [](const std::string& line) {
    return run({"sh", "-c", R"(echo "export SLURM_TASK_PID=\$\$; $0; exit" | sh -e)", line},
               slurm_task(0, 4, {{"SLURM_PTY_PORT", "1"}}));
  };
  expect_alone(typed(probe_path()), HasSubstr("from the shell of `srun --pty`"));
  expect_alone(typed(program_path("tutti-run") + " -n 1 " + probe_path()), IsEmpty());
}

TEST(Slurm, TasksThatRunAsSeparateJobsSaySo) {
  const Variables task = slurm_task(1, 4);
  const Variables inherited = merged(task, {{"RANK", "0"}, {"WORLD_SIZE", "1"}});
  expect_alone(run({probe_path()}, inherited),
               HasSubstr("SLURM_STEP_NUM_TASKS is 4, but WORLD_SIZE is 1"));
  expect_alone(run({probe_path()}, merged(inherited, {{"TORCHELASTIC_RUN_ID", "none"}})),
               HasSubstr("give torchrun --nnodes"));
  const Finished nested = run(under_tutti_run({"-n", "1"}), task);
  expect_alone(nested, HasSubstr("SLURM_STEP_NUM_TASKS is 4, but --nnodes is not given"));
  EXPECT_EQ(lines_of(nested.err).size(), 1U);
  expect_alone(run(under_tutti_run({"-n", "1", "--nnodes", "1"}), task), IsEmpty());
  expect_alone(run(under_tutti_run({"-n", "1"}), slurm_task(0, 1)), IsEmpty());
}

TEST(Slurm, TasksThatInheritALoneMpiRankSaySo) {
  for (const Variables& inherited :
       {Variables{{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "1"}},
        Variables{{"PMI_RANK", "0"}, {"PMI_SIZE", "1"}, {"MPI_LOCALRANKID", "0"}}}) {
    expect_alone(run({"sh", "-c", R"(SLURM_TASK_PID=$$ exec "$0")", probe_path()},
                     slurm_task(1, 4, inherited)),
                 HasSubstr("run as separate jobs"));
    // Here the step is that of mpirun's daemons.
    expect_alone(run({probe_path()}, slurm_task(1, 4, inherited)), IsEmpty());
  }
}

TEST(Slurm, Rank0OnALaterNodeAsksForTheMaster) {
  expect_refusal(run({probe_path()}, slurm_task_of_job(7, 0, {{"SLURM_NODEID", "1"}})),
                 "Set MASTER_ADDR");
}

TEST(Slurm, AllowsMpiOnlyWhereSrunServesIt) {
  const auto expect_mpi = [](bool is_allowed, const char* library, const Variables& plugin) {
    Fork([&] {
      for (const auto& [name, value] : slurm_task_of_job(7, 1, plugin))
        setenv(name.c_str(), value.c_str(), 1);
      const detail::Launch launch = detail::detect_launch({}, library);
      EXPECT_EQ(launch.can_use_mpi, is_allowed) << library;
      EXPECT_EQ(launch.meeting, detail::Meeting::Master);  // So `auto` keeps off MPI.
    }).expect_success();
  };
  expect_mpi(true, "open-mpi", {{"PMIX_RANK", "1"}});
  expect_mpi(false, "open-mpi", {});
  expect_mpi(true, "mpich", {{"PMI_FD", "5"}});
  expect_mpi(false, "open-mpi", {{"PMI_FD", "5"}});
}

TEST_F(Cluster, ArrayTasksNeedNoMasterAndKeepApart) {
  // Jobs 7 and 9007 derive the same port, and a silent program has that of job 8.
  const std::vector<int> jobs = {7, 8, 9, 9007};
  const Shared<bool> is_listening;
  const Fork squatter([&] {
    network->enter(0);
    const detail::Descriptor listener = detail::listen_on(detail::Address::any(20008));
    *is_listening = static_cast<bool>(listener);
    pause();
  });
  ASSERT_TRUE(eventually([&] { return (*is_listening).load(); }));
  std::vector<std::deque<Process>> tasks(jobs.size());
  for (const int rank : {0, 1}) {
    for (std::size_t job = 0; job < jobs.size(); ++job)
      tasks[job].emplace_back(on(rank), slurm_task_of_job(jobs[job], rank));
  }
  for (std::deque<Process>& job : tasks) expect_one_job(job, 2);
}

TEST_F(Cluster, ADerivedPortLiesInTheGivenRange) {
  const Variables ports = {{"TUTTI_PORTS", "7000-7001"}};
  std::deque<Process> tasks;
  tasks.emplace_back(on(0), slurm_task_of_job(11, 0, ports));
  EXPECT_TRUE(eventually(
      [&] { return run(on(0, {"ss", "-Hltn"})).out.find(":7001 ") != std::string::npos; }));
  tasks.emplace_back(on(1), slurm_task_of_job(11, 1, ports));
  expect_one_job(tasks, 2);
}

TEST_F(Cluster, KubeflowsVariablesMakeOneJob) {
  const auto pod = [](int node, const char* processes) -> Variables {
    return {{"PET_NNODES", "2"},
            {"PET_NODE_RANK", std::to_string(node)},
            {"PET_NPROC_PER_NODE", processes},
            {"PET_MASTER_ADDR", TestNetwork::ipv4(0)},
            {"PET_MASTER_PORT", "23456"},
            {"TUTTI_TOKEN", "secret"}};
  };
  std::deque<Process> pods;
  for (const int node : {0, 1}) pods.emplace_back(on(node, under_tutti_run({})), pod(node, "2"));
  expect_one_job(pods, 4);
  for (const int node : {0, 1})
    pods.emplace_back(on(node, under_tutti_run({"-n", "1"})), pod(node, "auto"));
  expect_one_job(pods, 2);
  for (const int node : {0, 1}) pods.emplace_back(on(node), pod(node, "2"));
  expect_warning(pods[0], "each pod has one rank");
  expect_one_job(pods, 2);
}

TEST(Kubeflow, ACountThatIsNoNumberIsNamed) {
  const Finished finished = run(under_tutti_run({}), {{"PET_NPROC_PER_NODE", "auto"}});
  EXPECT_EQ(finished.status, 2);
  EXPECT_THAT(finished.err, HasSubstr("PET_NPROC_PER_NODE is \"auto\", which is not a number"));
}

TEST(OtherLaunchers, ThatGiveNoSizeAreRefused) {
  const std::vector<std::pair<Variables, std::string>> cases = {
      {{{"PMIX_RANK", "1"}}, "PMIX_RANK is 1"},
      {{{"PALS_RANKID", "2"}}, "RANK=$PALS_RANKID"},
      {{{"PALS_RANKID", "0"}, {"PALS_LOCAL_SIZE", "4"}}, "PALS_LOCAL_SIZE is 4"},
      {{{"PMI_ID", "0"}, {"MPI_LOCALNRANKS", "2"}}, "-pmi-port"},
      // Here the step is that of the launcher's daemon.
      {slurm_task(0, 1, {{"PMIX_RANK", "1"}, {"PRTE_LAUNCHED", "1"}}), "prterun"},
      {slurm_task(0, 1, {{"PMI_ID", "1"}, {"MPI_LOCALRANKID", "1"}}), "PMI_ID is 1"},
  };
  for (const auto& [variables, words] : cases)
    expect_refusal(run({probe_path()}, variables), words);
  expect_alone(run({probe_path()}, {{"PMIX_RANK", "0"}}), HasSubstr("this process runs alone"));
  expect_alone(run({probe_path()}, {{"JOB_COMPLETION_INDEX", "1"}}), HasSubstr("separate jobs"));
}

TEST(OtherLaunchers, PalsWorksWhereItGivesTheSize) {
  std::deque<Process> ranks;
  for (const char* rank : {"0", "1"}) {
    ranks.emplace_back(Words{probe_path()}, Variables{{"PALS_RANKID", rank},
                                                      {"PMI_RANK", rank},
                                                      {"PMI_SIZE", "2"},
                                                      {"PALS_LOCAL_SIZE", "2"},
                                                      {"PALS_APID", std::to_string(getpid())}});
  }
  expect_one_job(ranks, 2);
}

// With no launcher to talk to, MPI does what it does under one of another version.
TEST_F(Cluster, AnMpiThatDoesNotKnowItsLauncherIsNamed) {
  if (detail::mpi_launcher() != "open-mpi") GTEST_SKIP() << "this build does not use Open MPI";
  expect_refusal(run(on(0), {{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "2"}}),
                 "to MPI it is rank 0 of 1");
}

TEST_F(Cluster, MpichJobsInContainersOnTheHostsNetworkKeepApart) {
  const Scratch scratch;
  // In each container the shell stands for the launcher, and is process 1.
  const Words container =
      on(0, {"unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c",
             R"(PMI_RANK=0 "$0" & until [ -e "$1" ]; do sleep 0.02; done
                     PMI_RANK=1 "$0"; wait)",
             probe_path(), scratch.path("go")});
  const Variables hydra = {{"PMI_SIZE", "2"}, {"MPI_LOCALNRANKS", "2"}, {"MPI_LOCALRANKID", "0"}};
  std::deque<Process> first;
  std::deque<Process> second;
  first.emplace_back(container, hydra);
  second.emplace_back(container, hydra);
  // Under one name, the two would not both be listening.
  EXPECT_TRUE(eventually([&] { return lines_of(run(on(0, {"ss", "-Hlx"})).out).size() == 2; }));
  scratch.write("go", "");
  expect_one_job(first, 2);
  expect_one_job(second, 2);
}

TEST_F(Cluster, MpichMayPutEachRankInAContainer) {
  if (run({"sh", "-c", "command -v mpiexec.hydra"}).status != 0)
    GTEST_SKIP() << "MPICH is not installed";
  std::deque<Process> job;
  job.emplace_back(on(0, {"mpiexec.hydra", "-np", "2", "unshare", "--pid", "--fork", "--kill-child",
                          "--mount-proc", probe_path()}));
  expect_one_job(job, 2);
}

}  // namespace
}  // namespace tutti::test
