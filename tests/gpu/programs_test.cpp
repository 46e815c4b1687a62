// The choice of GPUs and of their backend, as a user of train_mlp meets it.
#include <csignal>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <tutti/safetensors.h>

#include "tests/gpu/gpus.h"
#include "tests/support/errors.h"
#include "tests/support/launch.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

Finished train(int ranks, const std::vector<std::string>& flags, const Variables& variables = {}) {
  Words command = ranks > 1 ? tutti_run(ranks) : Words{};
  command.insert(command.end(), {program_path("train_mlp"), "--generated-data", "--hidden", "16",
                                 "--max-steps", "12", "--json"});
  command.insert(command.end(), flags.begin(), flags.end());
  return run(command, variables);
}

nlohmann::json result_of(const Finished& finished) {
  EXPECT_EQ(finished.status, 0) << finished.err;
  return nlohmann::json::parse(lines_of(finished.out).at(0));
}

void expect_refusal(const Finished& finished, const std::vector<std::string>& words) {
  EXPECT_NE(finished.status, 0);
  for (const std::string& word : words) EXPECT_THAT(finished.err, HasSubstr(word));
}

TEST(TrainMlp, TakesTheGpusAndNcclAndLearnsAsOnTheCpu) {
  TUTTI_NEEDS_GPUS(2);
  const Finished finished = train(2, {});
  EXPECT_THAT(finished.err, AllOf(HasSubstr("cuda"), Not(HasSubstr("warning"))));
  const nlohmann::json gpu = result_of(finished);
  const nlohmann::json cpu = result_of(train(2, {"--device", "cpu"}));
  EXPECT_EQ(gpu["world_size"], 2);
  EXPECT_EQ(gpu["backend"], "shm+nccl");
  EXPECT_NEAR(gpu["loss"], cpu["loss"], 1e-4);
  EXPECT_NEAR(gpu["test_accuracy"], cpu["test_accuracy"], 0.01);
}

TEST(TrainMlp, GoesOnWithNcclAfterALoss) {
  TUTTI_NEEDS_GPUS(3);
  const Scratch folder;
  const auto command = [&](const Words& options, const Words& flags) {
    Words words = tutti_run(3);
    const Words program = {program_path("train_mlp"),
                           "--generated-data",
                           "--hidden",
                           "4",
                           "--batch-size",
                           "1000",
                           "--epochs",
                           "1000000",
                           "--backend",
                           "nccl"};
    for (const Words& part : {options, program, flags})
      words.insert(words.end(), part.begin(), part.end());
    return words;
  };
  Process job(command({"--min-ranks", "2"}, {"--checkpoint", folder.path("elastic")}));
  const auto await_line_after = [&](const std::string& text) {
    return eventually([&] {
      const std::string out = job.out();
      return out.find("\nepoch ", out.find(text)) != out.npos;
    });
  };
  ASSERT_TRUE(await_line_after("epoch 1/")) << job.err();
  ::kill(ranks_under(job, "train_mlp").at(0), SIGKILL);
  ASSERT_TRUE(await_line_after("2 ranks on 1 host, backend nccl")) << job.err();
  ::kill(job.id(), SIGTERM);
  EXPECT_EQ(job.wait().status, 128 + SIGTERM);

  const SafetensorsFile elastic(folder.path("elastic"));
  const std::string steps = std::to_string(elastic.read<std::int64_t>("step").front());
  const Words plain = command({}, {"--max-steps", steps, "--output", folder.path("plain")});
  ASSERT_EQ(run(plain, {{"TUTTI_REPRODUCIBLE", "1"}}).status, 0);
  EXPECT_EQ(SafetensorsFile(folder.path("plain")).read<float>("0.weight"),
            elastic.read<float>("0.weight"));
}

TEST(TrainMlp, WithMoreRanksThanGpusAutoStagesAndNcclRefuses) {
  TUTTI_NEEDS_GPUS(1);
  const Variables one_card = {{"CUDA_VISIBLE_DEVICES", "0"}};
  const Finished staged = train(2, {}, one_card);
  EXPECT_EQ(result_of(staged)["backend"], "shm");
  EXPECT_THAT(staged.err,
              AllOf(HasSubstr("staged through the host"), HasSubstr("ranks 0-1 share")));
  expect_refusal(train(2, {"--backend", "nccl"}, one_card),
                 {"ranks 0-1 share one GPU", "\"auto\""});
}

TEST(TrainMlp, EncryptedItStagesInsteadOfUsingNccl) {
  TUTTI_NEEDS_GPUS(2);
  const Finished staged = train(2, {}, {{"TUTTI_ENCRYPT", "1"}});
  EXPECT_EQ(result_of(staged)["backend"], "shm");
  EXPECT_THAT(staged.err,
              AllOf(HasSubstr("staged through the host"), HasSubstr("cannot protect NCCL")));
}

TEST(TrainMlp, AloneWithSeveralGpusPrintsTheCommandForAll) {
  TUTTI_NEEDS_GPUS(2);
  const Finished finished = train(1, {});
  EXPECT_EQ(result_of(finished)["world_size"], 1);
  // In a pack of tools/gpu-check.sh, the command may start with a loader.
  EXPECT_THAT(finished.err,
              testing::ContainsRegex("tutti-run -n " + std::to_string(visible_gpus()) +
                                     " [^\n]*/train_mlp --generated-data"));
}

// Without a driver that is what is missing; with one, the variable hides its GPUs.
TEST(TrainMlp, WithoutAGpuSaysWhatIsMissing) {
  const Variables none = {{"CUDA_VISIBLE_DEVICES", ""}};
  EXPECT_THAT(train(1, {}, none).err, HasSubstr("cpu"));
  const std::vector<std::string> words = {"NVIDIA's driver", "\"auto\" would run on the CPU"};
  expect_refusal(train(1, {"--device", "cuda"}, none), words);
  expect_refusal(train(2, {"--backend", "nccl"}, none), words);
}

TEST(TrainMlp, WarnsOfADriverThatIsTooOld) {
  TUTTI_NEEDS_SIMULATOR();
  const Finished finished = train(1, {}, {{"TUTTI_SIMULATOR_DRIVER_VERSION", "11080"}});
  EXPECT_EQ(finished.status, 0);
  EXPECT_THAT(finished.err, HasSubstr("supports CUDA 11"));
}

TEST(BenchOnGpus, TimesCollectivesBesideThePlainNcclCall) {
  TUTTI_NEEDS_GPUS(2);
  const auto bench = [](const Words& flags) {
    Words command = tutti_run(2);
    command.insert(command.end(), {program_path("tutti-bench"), "--baseline", "nccl", "--sizes",
                                   "4K", "-n", "1", "--rounds", "1", "--json"});
    command.insert(command.end(), flags.begin(), flags.end());
    return run(command);
  };
  const Finished finished = bench({"all_reduce", "reduce", "broadcast", "all_gather",
                                   "reduce_scatter", "--device", "cuda", "-o", "sum,mean"});
  EXPECT_EQ(finished.status, 0) << finished.err;
  EXPECT_EQ(lines_of(finished.out).size(), 8);
  for (const std::string& line : lines_of(finished.out)) {
    const auto row = nlohmann::json::parse(line);
    EXPECT_EQ(row["world_size"], 2);
    EXPECT_THAT(row["baseline"].get<std::string>(), HasSubstr("NCCL 2."));
    EXPECT_EQ(row["wrong"], 0) << row;
    EXPECT_EQ(row["baseline_wrong"], 0) << row;
  }
  const Finished pasted = bench({"all_reduce_perf", "-g", "1", "-z", "0", "-m", "2"});
  ASSERT_EQ(pasted.status, 0) << pasted.err;
  EXPECT_EQ(nlohmann::json::parse(pasted.out)["device"], "cuda:0");
  EXPECT_EQ(nlohmann::json::parse(pasted.out)["wrong"], 0);
  expect_refusal(bench({"all_reduce"}), {"needs --device cuda"});
  expect_refusal(bench({"gather", "--device", "cuda"}), {"no gather"});
  expect_refusal(bench({"all_reduce", "--device", "cuda", "--backend", "shm"}), {"--backend nccl"});
}

TEST(GpuChoice, IsTheLocalRankModuloTheCount) {
  TUTTI_NEEDS_GPUS(1);
  const int count = visible_gpus();
  on_ranks(count + 1, [&](Communicator& world) {
    EXPECT_EQ(world.device(), Device::cuda(world.rank() % count));
    EXPECT_EQ(world.job().ranks.back().device, Device::cuda(0));
    EXPECT_EQ(world.split(world.rank()).device(), world.device());
  });
}

TEST(GpuChoice, AnOptionNamesOne) {
  TUTTI_NEEDS_GPUS(2);
  on_ranks(1, [](Communicator& world) { EXPECT_EQ(world.device(), Device::cuda(1)); }, {.gpu = 1});
  expect_error(ErrorKind::Unavailable, {"there is no cuda:99", "CUDA_VISIBLE_DEVICES"},
               [] { on_ranks(2, [](Communicator& /*world*/) {}, {.gpu = 99}); });
}

// Slurm can show each rank one card, which all of them then call cuda:0.
TEST(GpuChoice, TellsCardsApartThatHaveTheSameIndex) {
  TUTTI_NEEDS_SIMULATOR();
  const auto train_with = [](const std::string& setting) {
    return run({program_path("tutti-run"), "-n", "2", "bash", "-c",
                setting + " exec \"$0\" --generated-data --hidden 4 --max-steps 1 --json",
                program_path("train_mlp")});
  };
  EXPECT_EQ(result_of(train_with("CUDA_VISIBLE_DEVICES=$((3 - RANK))"))["backend"], "shm+nccl");
  EXPECT_THAT(train_with("TUTTI_SIMULATOR_NCCL_VERSION=$((22800 + RANK))").err,
              AllOf(HasSubstr("staged"), HasSubstr("rank 1 has NCCL 22801")));
}

TEST(GpuChoice, MigSlicesOfOneCardAreStaged) {
  TUTTI_NEEDS_SIMULATOR();
  const Variables slices = {{"TUTTI_SIMULATOR_SLICES", "2"}};
  const Finished staged = train(2, {}, slices);
  EXPECT_EQ(result_of(staged)["backend"], "shm");
  EXPECT_THAT(staged.err, HasSubstr("ranks 0-1 have MIG slices of one card"));
  expect_refusal(train(2, {"--backend", "nccl"}, slices), {"MIG slices", "\"auto\""});
}

TEST(GpuChoice, RanksShareACardOnNcclIfItTakesThemForDifferentHosts) {
  TUTTI_NEEDS_SIMULATOR();
  const Finished finished =
      run({program_path("tutti-run"), "-n", "2", "bash", "-c",
           "NCCL_HOSTID=$RANK exec \"$0\" --generated-data --hidden 4 --max-steps 1 --json",
           program_path("train_mlp")},
          {{"CUDA_VISIBLE_DEVICES", "0"}});
  EXPECT_EQ(result_of(finished)["backend"], "shm+nccl");
}

TEST(GpuChoice, RanksForkedAfterCudaHasStartedRunOnTheCpu) {
  TUTTI_NEEDS_GPUS(1);
  on_ranks(1, [](Communicator& /*parent*/) {
    on_ranks(2, [](Communicator& world) {
      EXPECT_EQ(world.device(), Device::cpu());
      expect_error(ErrorKind::Unavailable, {"forked", "spawn"},
                   [&] { static_cast<void>(world.allocate<float>(1, Device::cuda(0))); });
    });
  });
}

}  // namespace
}  // namespace tutti::test
