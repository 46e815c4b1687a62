// train_mlp as an elastic job.
//
// The chaos test draws a seed and prints it. TUTTI_CHAOS_SEED sets it, and TUTTI_CHAOS_KILLS how
// many ranks it kills in all. The seed fixes the plan; the scheduler still has its say.
#include <csignal>
#include <iostream>
#include <random>
#include <set>
#include <thread>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <tutti/safetensors.h>

#include "core/base/environment.h"
#include "tests/train_mlp/fixture.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;

class ElasticMlp : public TrainMlp {
 protected:
  Words elastic(int ranks, const std::string& options, const std::string& flags) const {
    Words launcher = tutti_run(ranks);
    for (const std::string& word : words(options)) launcher.push_back(word);
    return command(launcher, flags);
  }
};

TEST_F(ElasticMlp, RandomKillsChangeNoBitAndLoseNoLine) {
  constexpr int kEpochs = 150;
  const std::string flags =
      fmt::format("--batch-size 1 --schedule cosine --json --epochs {} --virtual-ranks 8", kEpochs);
  const std::string expected = weights(1, flags);
  const auto seed = detail::env_integer("TUTTI_CHAOS_SEED", 0, UINT32_MAX);
  const std::size_t goal = detail::env_integer("TUTTI_CHAOS_KILLS", 1, 1 << 20).value_or(20);

  std::size_t kills = 0;
  for (std::uint32_t job_seed = seed.value_or(std::random_device()()); kills < goal; ++job_seed) {
    SCOPED_TRACE(fmt::format("TUTTI_CHAOS_SEED={}", job_seed));
    std::mt19937 random(job_seed);
    scratch.write("weights", "");
    Process job(elastic(5, "--min-ranks 3 --max-restarts 999",
                        flags + " --output @weights --backend " + (random() % 2 ? "shm" : "tcp")));
    for (int strike = 0; strike < 8; ++strike) {
      // From a millisecond to half a second, which hits start-ups, regroupings and steps alike.
      std::this_thread::sleep_for(
          std::chrono::microseconds(1000 + random() % (1000 << random() % 10)));
      std::vector<pid_t> ranks = ranks_under(job, "train_mlp");
      std::ranges::shuffle(ranks, random);
      ranks.resize(std::min<std::size_t>(ranks.size(), std::array{1, 1, 1, 2, 2, 3}[random() % 6]));
      for (const pid_t rank : ranks) ::kill(rank, SIGKILL);
    }
    const Finished finished = job.wait();
    ASSERT_EQ(finished.status, 0) << finished.err;
    ASSERT_TRUE(read_file(scratch.path("weights")) == expected) << finished.err;
    std::set<std::string> epochs;
    for (const std::string& line : lines_of(finished.out)) epochs.insert(json_field(line, "epoch"));
    ASSERT_EQ(epochs.size(), kEpochs) << finished.err;
    const std::size_t hits = count_of(finished.err, "was killed by SIGKILL");
    // Only the loss of all who hold the state makes the job begin again.
    if (count_of(finished.err, "restarting") + count_of(finished.err, "begins again") == 0) {
      ASSERT_LE(lines_of(finished.out).size(), kEpochs + hits) << finished.err;
      ASSERT_LE(count_of(finished.err, "Training on"), 1U) << finished.err;
    }
    kills += hits;
  }
  std::cout << kills << " kills\n";
}

TEST_F(ElasticMlp, SigtermMakesOneRankLeaveOrAllSave) {
  const std::string flags = "--schedule constant --checkpoint @saved --resume --epochs ";
  Process job(elastic(3, "--min-ranks 2 --max-restarts 1", flags + "1000000"));
  await_text(job, "epoch 2/");
  ::kill(ranks_under(job, "train_mlp").at(0), SIGTERM);
  await_text(job, "rank 0 exited with code 143; replacing it");
  await_text(job, ": 3 ranks on 1 host");
  ::kill(job.id(), SIGTERM);
  const Finished stopped = job.wait();
  EXPECT_EQ(stopped.status, 128 + SIGTERM);
  EXPECT_THAT(stopped.err, HasSubstr("rank 0 asked to leave"));

  // Each epoch has 5 steps. No line is lost or repeated, and the run goes on without the option.
  const std::int64_t step = step_in("saved");
  EXPECT_EQ(count_of(stopped.out, "\nepoch "), step / 5);
  const std::string epochs = std::to_string(step / 5 + 2);
  EXPECT_TRUE(weights(3, flags + epochs) == weights(3, "--epochs " + epochs));
}

TEST_F(ElasticMlp, ANewcomerGetsDataThatItCannotRead) {
  const std::string flags = "--validation 0.2 --standardize --checkpoint @saved --resume --epochs ";
  Words piped = elastic(3, "--min-ranks 2 --max-restarts 2", flags + "1000000 --data /dev/stdin");
  piped.insert(piped.begin(),
               {"bash", "-c", "exec \"$@\" < <(cat \"$0\")", scratch.path("table.csv")});
  Process job(piped);
  await_text(job, "epoch 2/");
  // Only the first rank 0 could read the pipe.
  for (const std::size_t times : {1, 2}) {
    ::kill(ranks_under(job, "train_mlp").at(0), SIGKILL);
    await_text(job, ": 3 ranks on 1 host", times);
  }
  ::kill(job.id(), SIGTERM);
  job.wait();
  const std::string epochs = std::to_string(step_in("saved") / 4 + 2);
  EXPECT_TRUE(weights(3, flags + epochs) ==
              weights(3, "--validation 0.2 --standardize --epochs " + epochs));
}

TEST_F(ElasticMlp, ANewcomerTakesTheJobsNamesForTheSameSamples) {
  scratch.write("named.csv", "a,kind\n1,cat\n2,dog\n3,cat\n4,dog\n");
  Process job(elastic(2, "--min-ranks 1 --max-restarts 2",
                      "--data @named.csv --checkpoint @saved --epochs 1000000"));
  await_text(job, "epoch 2/");
  scratch.write("named.csv", "a,kind\n1,cow\n2,pig\n3,cow\n4,pig\n");
  // After the second loss, rank 0 is a process that has read the new file.
  for (const std::size_t times : {1, 2}) {
    ::kill(ranks_under(job, "train_mlp").at(0), SIGKILL);
    await_text(job, ": 2 ranks on 1 host", times);
  }
  ::kill(job.id(), SIGTERM);
  job.wait();
  EXPECT_THAT(SafetensorsFile(scratch.path("saved")).metadata().at("classes"), HasSubstr("cat"));
}

TEST_F(ElasticMlp, RanksMustHaveTheSameFlags) {
  Words launcher = tutti_run(2);
  launcher.insert(launcher.end(),
                  {"--min-ranks", "1", "sh", "-c", "exec \"$@\" --lr 0.$((RANK + 1))", "sh"});
  const Finished finished = run(command(launcher, ""));
  EXPECT_EQ(finished.status, 1);
  EXPECT_EQ(count_of(finished.err, "ranks differ in their flags"), 1U) << finished.err;
}

TEST_F(ElasticMlp, ShardingNeedsACheckpointUnlessItIsAutomatic) {
  const Finished refused = run(elastic(3, "--min-ranks 2", "--shard optimizer"));
  EXPECT_EQ(refused.status, 1);
  EXPECT_EQ(count_of(refused.err, "needs a checkpoint"), 1U) << refused.err;
  EXPECT_EQ(run(elastic(3, "--min-ranks 2", "--shard auto")).status, 0);
  EXPECT_EQ(count_of(run(elastic(3, "--min-ranks 2", "--data @none.csv")).err, "No such file"), 1U);
}

}  // namespace
}  // namespace tutti::test
