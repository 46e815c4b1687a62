// Elastic jobs under tutti-run, and under launchers that cannot have them.
#include <csignal>
#include <filesystem>
#include <sstream>

#include <tutti/elastic.h>

#include "tests/elastic/by_hand.h"
#include "tests/support/errors.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

Words elastic_run(int ranks, int min_ranks, int restarts, const Words& rest) {
  Words command = tutti_run(ranks);
  command.insert(command.end(), {"--min-ranks", std::to_string(min_ranks), "--max-restarts",
                                 std::to_string(restarts)});
  command.insert(command.end(), rest.begin(), rest.end());
  return command;
}

/// Only the first process of that rank gets `flags`.
Words workers_with(const Scratch& folder, int rank, const std::string& flags) {
  return {"sh",
          "-c",
          "[ $RANK$TUTTI_ATTEMPT = " + std::to_string(rank) + "0 ] && set -- \"$@\" " + flags +
              "; exec \"$@\"",
          "sh",
          worker_path(),
          folder.path()};
}

TEST(ElasticRun, AHundredRegroupingsLeakNothing) {
  const Finished job =
      run(elastic_run(3, 2, 100, {program_path("tests/elastic/regrouper"), "100"}));
  ASSERT_EQ(job.status, 0) << job.err;
  const Words lines = lines_of(job.out);
  ASSERT_EQ(lines.size(), 101U);
  // The least of some, since links of the last regrouping may not have closed yet.
  const auto least_from = [&](int first) {
    std::array<std::size_t, 4> least;
    least.fill(SIZE_MAX);
    for (int line = first; line < first + 10; ++line) {
      std::istringstream numbers(lines[line]);
      for (std::size_t& value : least)
        value = std::min(value, *std::istream_iterator<std::size_t>(numbers));
    }
    return least;
  };
  const auto [descriptors, threads, mappings, bytes] = least_from(5);
  EXPECT_THAT(least_from(91),
              testing::ElementsAre(testing::Le(descriptors + 8), testing::Le(threads + 1), mappings,
                                   testing::Le(bytes + 32'000)));
}

TEST(ElasticRun, AFrozenRankIsKilledAndReplaced) {
  const Scratch folder;
  folder.write("hold", "");
  Words rest = workers_with(folder, 0, "fault=freeze in=step at=3");
  rest.insert(rest.begin(), {"--grace", "0"});
  // The others are too few to go on without it.
  Process launcher(elastic_run(3, 3, 1, rest), {{"TUTTI_HEARTBEAT_TIMEOUT", "4"}});
  await_output(launcher, "holding as rank 2 of 3");
  std::filesystem::remove(folder.path("hold"));
  const Finished job = launcher.wait();
  EXPECT_EQ(job.status, 0);
  EXPECT_THAT(job.err, HasSubstr("rank 0 was killed by SIGKILL (signal 9); replacing it (1 of 1)"));
  EXPECT_THAT(job.out, AllOf(HasSubstr(undisturbed(3)), HasSubstr("finished as rank 2 of 3")));
}

TEST(ElasticRun, AFrozenRankThatLeavesNoMajorityEndsTheJob) {
  const Scratch folder;
  Words rest = workers_with(folder, 0, "fault=freeze in=step at=3");
  rest.insert(rest.begin(), {"--grace", "0"});
  const Finished job = run(elastic_run(2, 1, 0, rest), {{"TUTTI_HEARTBEAT_TIMEOUT", "3"}});
  EXPECT_EQ(job.status, 128 + SIGKILL);
  EXPECT_THAT(job.err, HasSubstr("is no majority"));
}

TEST(ElasticRun, TooFewRanksWaitForASlowReplacementAndForNoOther) {
  const Scratch folder;
  Words rest = workers_with(folder, 1, "fault=kill in=step at=3");
  // A false start shows the launcher that the replacement has started, well before it applies.
  // From then on it has one heartbeat timeout to apply, which must be enough on a loaded machine.
  const std::string false_start = "TUTTI_TOKEN=wrong " + worker_path() + " " + folder.path();
  rest[2] = "[ $TUTTI_ATTEMPT = 0 ] || { sleep 7; " + false_start + "; sleep 0.5; }; " + rest[2];
  const Finished relieved = run(elastic_run(2, 2, 1, rest), {{"TUTTI_HEARTBEAT_TIMEOUT", "6"}});
  EXPECT_EQ(relieved.status, 0) << relieved.err;
  EXPECT_THAT(relieved.out, HasSubstr("generation 1 begins"));
  const Finished left = run(elastic_run(2, 2, 0, rest), {{"TUTTI_HEARTBEAT_TIMEOUT", "999"}});
  EXPECT_EQ(left.status, 1);
  EXPECT_THAT(left.err, HasSubstr("down to 1 of its 2 ranks"));
}

TEST(ElasticRun, LosingAllRanksCostsOneRestart) {
  const Scratch folder;
  folder.write("hold", "");
  Process launcher(elastic_run(3, 2, 1, {worker_path(), folder.path()}));
  for (const std::string rank : {"0", "1", "2"}) await_output(launcher, "holding as rank " + rank);
  const std::vector<pid_t> ranks = ranks_under(launcher, "elastic_worker");
  ASSERT_EQ(ranks.size(), 3U);
  for (const int signal : {SIGSTOP, SIGKILL}) {
    for (const pid_t rank : ranks) ::kill(rank, signal);
  }
  std::filesystem::remove(folder.path("hold"));
  const Finished job = launcher.wait();
  EXPECT_EQ(job.status, 0) << job.err;
  EXPECT_THAT(job.err, HasSubstr("; restarting (1 of 1)"));
  EXPECT_THAT(job.out, HasSubstr(undisturbed(3)));
}

TEST(ElasticRun, AJobThatAllRanksLeaveIsNotRestarted) {
  const Scratch folder;
  const Finished job =
      run(elastic_run(3, 2, 9, {worker_path(), folder.path(), "fault=leave", "in=step", "at=3"}));
  EXPECT_EQ(job.status, 3);
  EXPECT_THAT(job.out, Not(HasSubstr("finished")));
}

TEST(ElasticRun, AJobThatWaitsForAReplacementSavesWhenItIsStopped) {
  const Scratch folder;
  Words rest = workers_with(folder, 1, "fault=kill in=step at=3");
  rest[2] = "[ $TUTTI_ATTEMPT = 0 ] || exec sleep 999; trap '' TERM; " + rest[2];
  rest.emplace_back("path=1");
  Process launcher(elastic_run(2, 2, 1, rest));
  ASSERT_TRUE(eventually([&] { return launcher.err().find("replacing") != std::string::npos; }));
  ::kill(launcher.id(), SIGTERM);
  const Finished job = launcher.wait();
  EXPECT_EQ(job.status, 128 + SIGTERM);
  EXPECT_THAT(job.err, HasSubstr("Its state is saved in"));
}

TEST(ElasticRun, AReplacementThatIsTooLateDoesNotHoldUpTheEnd) {
  const Scratch folder;
  const std::string script =
      "[ $TUTTI_ATTEMPT = 0 ] || exec sleep 999; [ $RANK = 1 ] && f=kill; "
      "exec \"$@\" fault=$f in=step at=3";
  const Finished job =
      run(elastic_run(3, 2, 1, {"sh", "-c", script, "sh", worker_path(), folder.path()}));
  EXPECT_EQ(job.status, 0) << job.err;
  EXPECT_THAT(job.out, HasSubstr("finished as rank 1 of 2"));
}

TEST(ElasticRun, AFaultOfTheProgramIsNotALoss) {
  const Scratch folder;
  const Finished thrown =
      run(elastic_run(3, 1, 5, workers_with(folder, 1, "fault=throw in=step at=3")));
  EXPECT_EQ(thrown.status, 1);
  EXPECT_THAT(thrown.err, AllOf(HasSubstr("a bug in the program"), Not(HasSubstr("replacing"))));
  const Finished crashed = run(elastic_run(2, 1, 5, {"sh", "-c", "ulimit -c 0; kill -SEGV $$"}));
  EXPECT_EQ(crashed.status, 128 + SIGSEGV);
  EXPECT_THAT(crashed.err, Not(HasSubstr("replacing")));
}

TEST(ElasticRun, EndsWhenTooFewAreLeftToBegin) {
  const Scratch folder;
  const Finished job = run(elastic_run(3, 3, 2,
                                       {"sh", "-c", "[ $RANK = 1 ] && kill -KILL $$; exec \"$@\"",
                                        "sh", worker_path(), folder.path()}));
  EXPECT_EQ(job.status, 128 + SIGKILL);
  EXPECT_THAT(job.err, HasSubstr("replacing it (2 of 2)"));
  EXPECT_EQ(run(elastic_run(2, 3, 0, {"true"})).status, 2);
}

TEST(ElasticRun, TheEigenTrainerEndsWithTheSameBits) {
  const Scratch folder;
  const std::string trainer = program_path("examples/eigen_trainer");
  const std::string saved = folder.path("elastic");
  const auto epoch = [&] { return SafetensorsFile(saved).read<std::int64_t>("sampler/epoch")[0]; };
  Process launcher(elastic_run(3, 2, 0, {trainer, saved, "1000000"}));
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(saved); }));
  ::kill(ranks_under(launcher, "eigen_trainer").at(0), SIGKILL);
  ASSERT_TRUE(eventually([&] { return launcher.err().find("regrouped") != std::string::npos; }));
  ASSERT_TRUE(eventually([&, before = epoch()] { return epoch() > before + 1; }));
  ::kill(launcher.id(), SIGTERM);
  launcher.wait();

  const Words plain = {trainer, folder.path("plain"), std::to_string(epoch())};
  ASSERT_EQ(run_under(tutti_run(3), plain).status, 0);
  EXPECT_TRUE(read_file(saved) == read_file(folder.path("plain")));
}

TEST(ElasticRun, OtherLaunchersAreRefusedWithTheRemedy) {
  const Scratch folder;
  const std::map<std::string, Variables> launchers = {{"mpirun",
                                                       {{"OMPI_COMM_WORLD_RANK", "0"},
                                                        {"OMPI_COMM_WORLD_SIZE", "2"},
                                                        {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}}},
                                                      {"torchrun",
                                                       {{"RANK", "0"},
                                                        {"WORLD_SIZE", "2"},
                                                        {"TORCHELASTIC_RUN_ID", "a"},
                                                        {"MASTER_ADDR", "localhost"}}}};
  for (auto [name, variables] : launchers) {
    variables["TUTTI_MIN_RANKS"] = "1";
    const Finished job = run({worker_path(), folder.path()}, variables);
    EXPECT_EQ(job.status, 1);
    EXPECT_THAT(job.err, AllOf(HasSubstr(name + " ends the other ranks"),
                               HasSubstr("tutti-run --min-ranks 1")));
  }
  expect_error(ErrorKind::InvalidArgument, {"spawn()"},
               [] { spawn(2, [](Communicator&) {}, {.min_ranks = 1}); });
}

TEST(ElasticRun, AJobThatIsNotElasticRunsItsBodyOnceAndCannotRegroup) {
  on_ranks(2, [](Communicator& world) {
    expect_error(ErrorKind::InvalidState, {"--min-ranks"}, [&] { world.regroup(); });
    int runs = 0;
    EXPECT_TRUE(run_elastic(world, [&](Elastic& job) {
      const Checkpoint checkpoint(job.world());
      EXPECT_FALSE(job.restore(checkpoint));
      job.commit(checkpoint);
      ++runs;
    }));
    EXPECT_EQ(runs, 1);
    EXPECT_FALSE(world.has_newcomers());
  });
}

}  // namespace
}  // namespace tutti::test
