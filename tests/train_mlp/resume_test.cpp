#include <unistd.h>

#include <csignal>

#include <fmt/core.h>

#include <tutti/safetensors.h>

#include "tests/support/paths.h"
#include "tests/train_mlp/fixture.h"

namespace tutti::test {
namespace {

const std::string kResume = " --checkpoint @saved --resume ";
const std::string kEndless = " --epochs 1000000000 ";

std::string until(std::int64_t step) { return fmt::format(" --max-steps {} ", step); }

TEST_F(TrainMlp, StoppingAtEveryStepGivesTheBitsOfAnUnbrokenRun) {
  // On 2 ranks an epoch has 7 steps, the last one short.
  const std::string flags = "--epochs 2 --schedule warmup --lr 0.01 --json";
  const std::string unbroken = weights(2, flags + " --checkpoint @unbroken");
  EXPECT_EQ(count_of(train(2, flags + kResume + until(0)).err, "starting afresh"), 1U);
  for (int step = 1; step < 14; ++step) {
    const Finished finished = train(2, flags + kResume + until(step));
    EXPECT_EQ(count_of(finished.err, fmt::format("after step {}.", step - 1)), 1U);
    EXPECT_EQ(step_in("saved"), step);
  }
  EXPECT_TRUE(weights(2, flags + kResume) == unbroken);
  EXPECT_TRUE(read_file(scratch.path("saved")) == read_file(scratch.path("unbroken")));
  EXPECT_TRUE(weights(2, flags + kResume) == unbroken) << "a finished run stays finished";
}

TEST_F(TrainMlp, ACheckpointServesEveryShardMode) {
  const std::string unbroken = weights(3, "--shard none");
  int step = 0;
  for (const char* shard : {"none", "optimizer", "full", "none", "full", "optimizer"}) {
    train(3, kResume + until(step += 2) + "--shard " + shard);
  }
  EXPECT_TRUE(weights(3, kResume + "--shard none --backend tcp") == unbroken);
}

TEST_F(TrainMlp, VirtualRanksResumeOnAnyNumberOfProcesses) {
  const std::string flags = " --batch-size 2 --schedule cosine ";
  const std::string virtual_ranks = flags + kResume + "--virtual-ranks 8";
  train(4, virtual_ranks + until(3) + "--shard optimizer");
  train(1, virtual_ranks + until(5));
  train(3, virtual_ranks + until(7) + "--shard full");
  train(7, virtual_ranks + until(9) + "--shard optimizer");
  EXPECT_TRUE(weights(2, virtual_ranks + " --shard none") == weights(8, flags));
}

TEST_F(TrainMlp, AnotherRankCountFinishesTheEpoch) {
  train(4, kResume + until(2) + "--shard full");
  const Finished finished = train(3, kResume + "--epochs 1 --shard optimizer");
  EXPECT_EQ(count_of(finished.out, "other settings"), 1U);
  // 32 samples, and then 18 in two steps.
  EXPECT_EQ(step_in("saved"), 4);
  EXPECT_EQ(SafetensorsFile(scratch.path("saved")).read<double>("loss_samples").front(), 50);
}

TEST_F(TrainMlp, TheScheduleKeepsItsPlaceOnAnotherRankCount) {
  const std::string flags = kResume + "--schedule cosine --epochs 2 --lr 0.5 --optimizer sgd";
  // One of two epochs on 1 rank, and then half of the other on 4.
  train(1, flags + until(13));
  train(4, flags + until(15));
  const SafetensorsFile saved(scratch.path("saved"));
  EXPECT_NEAR(saved.read<double>("optimizer/param_groups/0/lr").front(), 0.0732233, 1e-7)
      << "0.5 * (1 + cos(3 pi / 4)) / 2";
}

TEST_F(TrainMlp, ACheckpointOfAnotherModelIsRefusedAndKept) {
  train(1, kResume + until(1));
  const std::string saved = read_file(scratch.path("saved"));
  const Finished finished = run(command({}, kResume + "--hidden 8"));
  EXPECT_EQ(finished.status, 1);
  EXPECT_EQ(count_of(finished.err, "extra: "), 1U) << finished.err;
  EXPECT_EQ(count_of(finished.err, " 0.weight (float32[7, 3] in the file, float32[8, 3] here)"),
            1U);
  EXPECT_TRUE(read_file(scratch.path("saved")) == saved);
}

// Never write this file anew: it stands for those that users keep.
TEST_F(TrainMlp, ResumesFromAVersion1Checkpoint) {
  const std::string flags = " --schedule cosine --lr 0.01 ";
  scratch.write("saved", read_file(data_path("files/version1.safetensors")));
  EXPECT_EQ(count_of(train(2, flags + kResume + "--output @old").out, "after step 10."), 1U);
  train(2, flags + "--output @new");
  // Within rounding, since another processor may have made the first steps.
  const std::vector<float> expected = SafetensorsFile(scratch.path("new")).read<float>("0.weight");
  const std::vector<float> got = SafetensorsFile(scratch.path("old")).read<float>("0.weight");
  ASSERT_EQ(got.size(), 21U);
  for (std::size_t at = 0; at < got.size(); ++at) EXPECT_NEAR(got[at], expected[at], 1e-5);
}

/// Ranks that leave their process ids in the scratch folder, and take more flags from a file there.
class Interrupted : public TrainMlp {
 protected:
  Words endless_job(Words launcher) const {
    scratch.write("flags", "");
    const std::string script =
        R"(echo $$ >"$0/rank${RANK:-$OMPI_COMM_WORLD_RANK$PMI_RANK}"; exec "$@" $(cat "$0/flags"))";
    launcher.insert(launcher.end(), {"sh", "-c", script, scratch.path()});
    return command(launcher, kEndless + kResume + "--checkpoint-every 3 --output @out");
  }

  bool has_saved() const {
    return eventually([&] { return ::access(scratch.path("saved").c_str(), F_OK) == 0; });
  }

  pid_t rank_1() const { return std::stoi(read_file(scratch.path("rank1"))); }
};

TEST_F(Interrupted, SigtermSavesAndExits) {
  for (const bool under_mpirun : {false, true}) {
    ::unlink(scratch.path("saved").c_str());
    Process job(endless_job(under_mpirun ? mpirun(2) : tutti_run(2)));
    ASSERT_TRUE(has_saved());
    // One rank is enough, and tutti-run passes the signal on.
    ::kill(under_mpirun ? rank_1() : job.id(), SIGTERM);
    const Finished finished = job.wait();
    EXPECT_EQ(finished.status, 128 + SIGTERM) << finished.err;
    const std::int64_t step = step_in("saved");
    EXPECT_EQ(count_of(finished.out, fmt::format("SIGTERM at step {}.", step)), 1U) << finished.out;
    const std::string rest = kEndless + until(step + 10);
    EXPECT_TRUE(weights(2, rest + kResume) == weights(2, rest));
  }
}

TEST_F(Interrupted, Sigusr1SavesAndExitsAlsoThroughMpirun) {
  for (const Words& launcher : {tutti_run(2), mpirun(2)}) {
    ::unlink(scratch.path("saved").c_str());
    Process job(endless_job(launcher));
    ASSERT_TRUE(has_saved());
    ::kill(job.id(), SIGUSR1);
    const Finished finished = job.wait();
    EXPECT_EQ(finished.status, 128 + SIGUSR1) << finished.err;
    EXPECT_EQ(count_of(finished.out, fmt::format("SIGUSR1 at step {}.", step_in("saved"))), 1U)
        << finished.out;
  }
}

TEST_F(Interrupted, AJobWhoseRankIsKilledEndsWithTheSameBits) {
  Words launcher = tutti_run(3);
  launcher.insert(launcher.end(), {"--max-restarts", "1"});
  Process job(endless_job(launcher));
  ASSERT_TRUE(has_saved());
  // The job stands still while its second attempt is given an end.
  ::kill(rank_1(), SIGSTOP);
  const std::string end = until(step_in("saved") + 40);
  scratch.write("flags", end);
  ::kill(rank_1(), SIGKILL);

  const Finished finished = job.wait();
  ASSERT_EQ(finished.status, 0) << finished.err;
  EXPECT_EQ(count_of(finished.out, "Resuming"), 1U) << finished.out;
  EXPECT_TRUE(read_file(scratch.path("out")) == weights(3, kEndless + end));
}

}  // namespace
}  // namespace tutti::test
