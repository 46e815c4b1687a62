// train_gpt2's arithmetic, its checkpoints and its output.
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <set>

#include <gmock/gmock.h>

#include <tutti/safetensors.h>
#include <tutti/tutti.h>

#include "tests/train_gpt2/fixture.h"

namespace tutti::test {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;

/// Starts an elastic job. Each rank gets the flags that the shell makes of `more`.
Words elastic_run(int ranks, const std::string& more = "") {
  Words launcher = tutti_run(ranks);
  launcher.insert(launcher.end(), {"--min-ranks", "2", "--max-restarts", "1", "sh", "-c",
                                   R"(exec "$0" "$@" )" + more});
  return launcher;
}

TEST_F(TrainGpt2, TrainsAsPyTorchWasRecordedTo) {
  const Finished finished = train(2,
                                  "--init @tiny --accumulate 2 --seed 5 --max-steps 8 --json "
                                  "--validation-data @ids.npy --output @out");
  const SafetensorsFile recorded(data_path("gpt2/run.safetensors"));
  EXPECT_THAT(column(finished, "loss"),
              Pointwise(DoubleNear(2e-5), recorded.read<double>("losses")));
  EXPECT_THAT(column(finished, "validation_loss"),
              Pointwise(DoubleNear(2e-5), recorded.read<double>("validation_loss")));
  EXPECT_EQ(column(finished, "step"), (std::vector<double>{1, 2, 3, 4, 5, 6, 7, 8}));
  EXPECT_THAT(
      lines_of(finished.out).front(),
      testing::MatchesRegex(
          R"(\{"step": 1, "loss": [0-9.]+, "tokens_per_s": [0-9.]+, "world_size": 2, "backend": "[a-z+]+"\})"));
  EXPECT_EQ(lines_of(finished.out).size(), 8U);

  const SafetensorsFile output(scratch.path("out/model.safetensors"));
  EXPECT_EQ(output.metadata().at("format"), "pt");
  EXPECT_EQ(output.tensors().size(), 28U);
  for (const TensorInfo& info : output.tensors()) {
    std::vector<double> actual = output.read<double>(info.name);
    std::vector<double> expected = recorded.read<double>("final/" + info.name);
    if (info.name.ends_with("c_attn.bias")) {
      // The keys' bias cancels in the softmax. Its gradient is rounding noise, which Adam scales
      // up.
      for (auto* values : {&actual, &expected})
        values->erase(values->begin() + 12, values->begin() + 24);
    }
    EXPECT_THAT(actual, Pointwise(DoubleNear(1e-4), expected)) << info.name;
  }
}

TEST_F(TrainGpt2, ShardingRecomputingAndVirtualRanksChangeNoBit) {
  const std::string flags =
      "--layers 2 --heads 2 --width 8 --vocab 37 --max-steps 4 --accumulate 2 --batch-size 1 "
      "--validation 0.2 --validate-every 2 --json --output @out ";
  const auto outcome = [&](int ranks, const std::string& more) {
    const Finished finished = train(ranks, flags + more);
    return std::tuple(column(finished, "loss"), column(finished, "validation_loss"),
                      read_file(scratch.path("out/model.safetensors")));
  };
  std::set<double> first_losses;
  for (const std::string dropout : {"--dropout 0 ", "--dropout 0.2 "}) {
    const auto expected = outcome(3, dropout + "--shard none");
    first_losses.insert(std::get<0>(expected).at(0));
    for (const std::string mode : {"--shard optimizer", "--shard full", "--shard none --recompute",
                                   "--shard full --recompute"}) {
      EXPECT_TRUE(outcome(3, dropout + mode) == expected) << dropout << mode;
      EXPECT_TRUE(outcome(2, dropout + mode + " --virtual-ranks 3") == expected) << dropout << mode;
    }
    EXPECT_TRUE(outcome(1, dropout + "--virtual-ranks 3") == expected) << dropout;
  }
  EXPECT_EQ(first_losses.size(), 2U) << "dropout must do something";
}

TEST_F(TrainGpt2, ThreadsChangeNoBit) {
  // Large enough for the kernels to split their work.
  const std::string flags =
      "--layers 1 --width 128 --vocab 1000 --seq-len 100 --max-steps 2 --dropout 0.1";
  EXPECT_TRUE(weights(1, flags, {{"OMP_NUM_THREADS", "1"}}) ==
              weights(1, flags, {{"OMP_NUM_THREADS", "3"}}));
}

TEST_F(TrainGpt2, ResumingChangesNoBit) {
  // An epoch has 6 steps.
  const std::string flags =
      "--init @tiny --dropout 0.1 --schedule warmup --epochs 2 --virtual-ranks 2 ";
  const std::string expected = weights(2, flags);
  const std::string resume = flags + "--checkpoint @saved --resume ";
  EXPECT_THAT(train(2, resume + "--max-steps 2 --shard full").out, HasSubstr("starting afresh"));
  EXPECT_EQ(column(train(1, resume + "--max-steps 6 --json"), "step"),
            (std::vector<double>{3, 4, 5, 6}));
  EXPECT_TRUE(weights(2, resume) == expected);
  EXPECT_TRUE(weights(1, resume) == expected) << "a finished run stays as it is";
  EXPECT_TRUE(weights(1, "--init @saved --max-steps 0") == expected);
  expect_refusal("--checkpoint @saved --resume --heads 2", "holds another model");
}

TEST_F(TrainGpt2, AResumedRunKeepsItsRateUnlessOneIsGiven) {
  const std::string expected = weights(1, "--init @tiny --max-steps 4");
  const std::string resume = "--init @tiny --checkpoint @saved --resume --max-steps ";
  train(1, resume + "2");
  rate.clear();
  EXPECT_TRUE(weights(1, resume + "4") == expected);
  EXPECT_TRUE(weights(1, resume + "6 --lr 0") == expected);
}

TEST_F(TrainGpt2, EpochsKeepTheirEndWhenTheSizeOfAStepChanges) {
  // An epoch has 27 samples: 13 steps on one rank, or 6 on two.
  const auto steps = [&](int ranks, const std::string& flags) {
    return column(train(ranks, "--init @tiny --epochs 2 --resume --json " + flags), "step");
  };
  steps(1, "--checkpoint @a --max-steps 14");
  EXPECT_EQ(steps(2, "--checkpoint @a"), (std::vector<double>{15, 16, 17, 18, 19, 20}));
  steps(2, "--checkpoint @b --max-steps 11");
  EXPECT_EQ(steps(1, "--checkpoint @b"), (std::vector<double>{12, 13, 14}));
}

TEST_F(TrainGpt2, TheScheduleKeepsItsPlaceWhenTheSizeOfAStepChanges) {
  // The rate falls tenfold after each epoch, so the second epoch has one rate throughout.
  const std::string flags = "--init @tiny --epochs 3 --resume --checkpoint ";
  rate = "--lr 0.625";
  train(1, flags + "@a --lr 0 --max-steps 14");
  std::filesystem::copy(scratch.path("a"), scratch.path("b"));
  EXPECT_TRUE(weights(2, flags + "@a --max-steps 16 --schedule step") ==
              weights(2, flags + "@b --max-steps 16 --lr 0.0625"));
}

TEST_F(TrainGpt2, AResumeWithOtherFlagsSaysWhatIsAmiss) {
  const std::string flags = "--init @tiny --checkpoint @saved --resume --max-steps 1 ";
  train(1, flags);
  for (const char* change : {"--seq-len 4", "--validation 0.3"}) {
    expect_refusal(flags + change, "That run began with --seq-len 8 --batch-size 2");
  }
  EXPECT_THAT(train(1, flags + "--init @tinny").out, HasSubstr("tinny does not exist"));
}

TEST_F(TrainGpt2, ASignalSavesAndStops) {
  const std::string flags = "--init @tiny --checkpoint @saved --resume --max-steps ";
  Process job(command({}, flags + "1000000000"));
  await_text(job, "step 10/");
  ::kill(job.id(), SIGTERM);
  EXPECT_EQ(job.wait().status, 128 + SIGTERM);
  const std::string end = std::to_string(step_in("saved") + 2);
  EXPECT_TRUE(weights(1, flags + end) == weights(1, "--init @tiny --max-steps " + end));
}

TEST_F(TrainGpt2, AnElasticJobSurvivesAKillWithTheSameBits) {
  const std::string flags = "--init @tiny --dropout 0.1 --virtual-ranks 3 --json ";
  for (const std::string mode : {"none", "full"}) {
    SCOPED_TRACE(mode);
    const std::string saving = fmt::format("--shard {0} --checkpoint @{0} ", mode);
    // Later generations find the best file, and must not take it for another run's.
    Process job(command(
        elastic_run(3),
        flags + saving +
            "--max-steps 1000000000 --keep-best --validation-data @ids.npy --validate-every 2"));
    await_text(job, R"("step": 3,)");
    ::kill(ranks_under(job, "train_gpt2").at(0), SIGKILL);
    await_text(job, "Going on after");
    // Once the newcomer is in, the job's size is announced for the second time.
    await_text(job, "3 ranks on 1 host", 2);
    ::kill(job.id(), SIGTERM);
    const std::vector<double> lines = column(job.wait(), "step");

    const std::int64_t step = step_in(mode);
    EXPECT_GE(std::ssize(std::set(lines.begin(), lines.end())), step) << "no line is lost";
    const std::string end = fmt::format("{}--max-steps {} ", flags, step + 2);
    EXPECT_TRUE(weights(1, end + saving + "--resume") == weights(1, end));
  }
}

TEST_F(TrainGpt2, ANewcomersRateDoesNotReplaceTheJobs) {
  const std::string flags = "--init @tiny --virtual-ranks 3 --json ";
  const std::string resume = flags + "--checkpoint @saved --resume --max-steps ";
  train(1, resume + "1");
  rate.clear();
  Process job(command(elastic_run(3, fmt::format("$(cat {})", scratch.write("more", ""))),
                      resume + "1000000000"));
  await_text(job, R"("step": 4,)");
  // This is the default, so the flags agree.
  scratch.write("more", "--lr 0.0003");
  ::kill(ranks_under(job, "train_gpt2").at(0), SIGKILL);
  await_text(job, "3 ranks on 1 host", 2);
  await_text(job, R"("world_size": 3)", count_of(job.out(), R"("world_size": 3)") + 2);
  ::kill(job.id(), SIGTERM);
  job.wait();
  const std::string end = std::to_string(step_in("saved"));
  EXPECT_TRUE(weights(1, resume + end) == weights(1, flags + "--lr 0.01 --max-steps " + end));
}

TEST_F(TrainGpt2, TheRanksOfAnElasticJobMustAgreeOnValidationAndTheSample) {
  for (const std::string flag : {"--validation-data", "--sample", "--prompt"}) {
    const Finished finished = run(command(elastic_run(2, flag + " $RANK"), "--init @tiny"));
    EXPECT_THAT(finished.err, HasSubstr("ranks differ in their flags")) << flag;
  }
}

TEST_F(TrainGpt2, KeepsTheBestAndTheLastCheckpoints) {
  scratch.write("run-step1000.st", "of a longer run");
  scratch.write("run-step2.st.old", "the user's");
  // The ids are random, so at this rate the model soon overfits.
  const std::string flags =
      "--init @tiny --validation 0.3 --validate-every 1 --lr 0.03 --json --resume --checkpoint "
      "@run.st --checkpoint-every 4 --keep-last 2 --keep-best ";
  std::vector<double> losses = column(train(2, flags + "--max-steps 20"), "validation_loss");
  std::ranges::copy(column(train(2, flags + "--max-steps 26"), "validation_loss"),
                    std::back_inserter(losses));
  ASSERT_EQ(losses.size(), 26U);
  const auto best = std::ranges::min_element(losses);
  ASSERT_LT(best - losses.begin(), 20) << "the best must come before the resume";

  EXPECT_EQ(scratch.names(), (Words{"ids.npy", "run-best.st", "run-step1000.st", "run-step2.st.old",
                                    "run-step24.st", "run-step26.st", "run.st", "tiny"}));
  EXPECT_EQ(step_in("run-best.st"), best - losses.begin() + 1);
  EXPECT_EQ(step_in("run-step24.st"), 24);
  EXPECT_EQ(step_in("run.st"), 26);
  EXPECT_THAT(train(1, "--init @run-best.st --validation 0.3 --max-steps 0").out,
              HasSubstr(fmt::format("validation loss {:.4f}", *best)));
}

TEST_F(TrainGpt2, GoingBackChangesNeitherALaterStepNorTheBest) {
  const std::string flags =
      "--init @tiny --validation-data @ids.npy --checkpoint @run --checkpoint-every 2 --keep-last "
      "9 "
      "--keep-best --resume --validate-every 1 --max-steps ";
  train(1, flags + "8");
  const std::int64_t best = step_in("run-best");
  ASSERT_GT(best, 4);
  // As cp does, this writes into the file.
  scratch.write("run", read_file(scratch.path("run-step2")));
  EXPECT_EQ(step_in("run-step8"), 8);
  EXPECT_THAT(train(2, flags + "4 --batch-size 1").out, HasSubstr("after step 2"));
  EXPECT_EQ(step_in("run-best"), best);
}

TEST_F(TrainGpt2, TheBestStartsAnewOnOtherValidationSamples) {
  const auto starts_anew = [&](int step, const std::string& validation) {
    const std::string flags = fmt::format(
        "--init @tiny --checkpoint @run --keep-best --resume --max-steps {} --validation-data {}",
        step, validation);
    return count_of(train(2, flags).out, "the best starts anew") == 1;
  };
  std::string ids = read_file(scratch.path("ids.npy"));
  scratch.write("copy.npy", ids);
  ids.replace(200, 8, 8, '\0');
  scratch.write("other.npy", ids);
  EXPECT_FALSE(starts_anew(1, "@ids.npy"));
  EXPECT_FALSE(starts_anew(2, "@copy.npy --lr 0"));
  EXPECT_TRUE(starts_anew(3, "@other.npy"));
  EXPECT_TRUE(starts_anew(4, "@other.npy --validation-samples 5"));
  EXPECT_EQ(step_in("run-best-old1"), 1);
  EXPECT_EQ(step_in("run-best-old2"), 3);
  EXPECT_EQ(step_in("run-best"), 4);
}

TEST_F(TrainGpt2, ANewRunSparesItsInitAndTheBestOfAnother) {
  const std::string flags = "--validation 0.3 --max-steps 1 --checkpoint @run.st ";
  train(1, flags + "--init @tiny --keep-best --keep-last 1");
  expect_refusal(flags + "--init @run-best.st --keep-best", "--keep-best would replace");
  expect_refusal(flags + "--init @run-step1.st --keep-last 1", "--keep-last would replace");
  expect_refusal(flags + "--init @tiny --keep-best", "To carry that run on, give --resume");
  std::filesystem::remove(scratch.path("run.st"));
  expect_refusal(flags + "--init @tiny --keep-best --resume", "To carry that run on, copy it to");
  train(1, flags + "--init @run-best.st --keep-last 1");
}

TEST_F(TrainGpt2, AByteModelWritesASampleThatIsSafeToPrint) {
  std::string text;
  for (int line = 0; line < 40; ++line) text += "abc\x1B\xFF\xC3\xA9. ";
  scratch.write("text", text);
  const std::string out =
      train(
          2,
          "--data @text --layers 1 --width 32 --max-steps 100 --shard full --prompt ab --sample 9")
          .out;
  EXPECT_THAT(out, HasSubstr("vocabulary 256"));
  EXPECT_THAT(out, testing::EndsWith("Sample:\nabc?\uFFFD\u00E9. ab\n"));
}

TEST_F(TrainGpt2, ALossThatIsNotFiniteKeepsTheLastCheckpoint) {
  const std::string flags = "--init @tiny --checkpoint @saved --resume --json --max-steps ";
  train(1, flags + "2");
  const Finished finished = run(command(tutti_run(2), flags + "9 --lr 1e30 --checkpoint-every 1"));
  EXPECT_EQ(finished.status, 1);
  EXPECT_EQ(count_of(finished.err, "the loss is not finite at step 4"), 1U) << finished.err;
  EXPECT_EQ(step_in("saved"), 3);
}

TEST_F(TrainGpt2, OutputThatIsLostFailsTheRunAndKeepsItsWork) {
  Words launcher = tutti_run(2);
  launcher.insert(launcher.end(), {"sh", "-c", R"(exec "$0" "$@" >/dev/full)"});
  const Finished finished = run(command(launcher, "--init @tiny --json --checkpoint @saved"));
  EXPECT_EQ(finished.status, 1);
  EXPECT_EQ(count_of(finished.err, "standard output: No space left"), 1U) << finished.err;
  EXPECT_EQ(step_in("saved"), 1);
}

TEST_F(TrainGpt2, TheCpuSaysThatItKeepsToFp32) {
  const std::string flags = "--init @tiny --max-steps 3 --json --device cpu";
  const Finished finished = train(2, flags + " --precision bf16");
  EXPECT_EQ(count_of(finished.err, "The CPU computes in fp32"), 1U) << finished.err;
  EXPECT_EQ(column(finished, "loss"), column(train(2, flags), "loss"));
}

TEST_F(TrainGpt2, PrintsItsVersionOnceAndNeedsNoDataForThat) {
  for (Words line : {Words(), tutti_run(3)}) {
    line.insert(line.end(), {program_path("train_gpt2"), "--version"});
    const Finished finished = run(line);
    EXPECT_EQ(finished.status, 0) << finished.err;
    EXPECT_EQ(finished.out, std::string(tutti_version()) + '\n');
  }
}

TEST_F(TrainGpt2, BadFlagsAreRefusedOnce) {
  expect_refusal("--precision fp16", "not one of fp32, tf32, bf16");
  expect_refusal("--init @tiny --layers 2", "excludes");
  expect_refusal("--width 10", "--width 10 must be a multiple of --heads 4");
  expect_refusal("--width 1000000", "GiB of memory on each of 2 ranks");
  expect_refusal("--checkpoint @saved --keep-best", "requires --validation");
  expect_refusal("--checkpoint @ids.npy", "holds data, and would be overwritten");
  expect_refusal("--init @tiny --checkpoint @tiny/model.safetensors", "holds the model of --init");
  expect_refusal("--output @out --checkpoint @out/model.safetensors", "another file than");
  expect_refusal("--init @tiny --output @ids.npy/out", "cannot make the folder");
}

}  // namespace
}  // namespace tutti::test
