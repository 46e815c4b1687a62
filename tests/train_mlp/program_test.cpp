#include <cstdlib>

#include <fmt/core.h>

#include <tutti/safetensors.h>
#include <tutti/tutti.h>

#include "tests/support/paths.h"
#include "tests/train_mlp/fixture.h"

namespace tutti::test {
namespace {

// The program ends by comparing all ranks' weights, so success means that they are identical.
TEST_F(TrainMlp, ReachesItsAccuracyOnFashionMnistUnderMpirun) {
  Words line = mpirun(4);
  line.insert(line.end(), {program_path("train_mlp"), "--json", "--device", "cpu"});
  const Finished finished = run(line);
  ASSERT_EQ(finished.status, 0) << finished.err;
  EXPECT_EQ(count_of(finished.err, "Training on Fashion-MNIST: 60000 samples"), 1U) << finished.err;
  const Words epochs = lines_of(finished.out);
  ASSERT_EQ(epochs.size(), 3U);
  EXPECT_EQ(json_field(epochs[2], "epoch"), "2");
  EXPECT_EQ(json_field(epochs[2], "world_size"), "4");
  EXPECT_EQ(json_field(epochs[2], "backend"), "\"shm\"");
  EXPECT_GE(std::stod(json_field(epochs[2], "test_accuracy")), 0.85);
}

TEST_F(TrainMlp, SaysThatItsDataIsGeneratedAndLearnsIt) {
  const Finished finished = run({program_path("train_mlp"), "--generated-data", "--hidden", "16"});
  const Words lines = lines_of(finished.out);
  ASSERT_EQ(lines.size(), 5U) << finished.err;
  EXPECT_TRUE(lines[0].starts_with("Training on generated data"));
  EXPECT_TRUE(lines[4].starts_with("epoch 3/3"));
  EXPECT_GT(std::stod(lines[4].substr(lines[4].find("accuracy") + 8)), 80);
}

TEST_F(TrainMlp, JsonHasOneObjectPerEpochAndNothingElse) {
  const Words epochs = lines_of(train(2, "--json --epochs 2 --backend tcp").out);
  ASSERT_EQ(epochs.size(), 2U);
  const std::string loss = json_field(epochs[0], "loss");
  const std::string rate = json_field(epochs[0], "samples_per_s");
  EXPECT_EQ(epochs[0], fmt::format(R"({{"epoch": 0, "loss": {}, "test_accuracy": null, )"
                                   R"("samples_per_s": {}, "world_size": 2, "backend": "tcp"}})",
                                   loss, rate));
  EXPECT_NEAR(std::stod(loss), 1.1, 0.15) << "near the logarithm of 3 classes";
  EXPECT_GT(std::stod(rate), 0);
}

TEST_F(TrainMlp, OutputListsItsClassesAndStatisticsAsJson) {
  scratch.write("odd.csv", "0.1,1,\"a,\n\"\"b\\\"\n0.1,5,\xE9\n");
  train(1, "--data @odd.csv --encoding ISO-8859-7 --standardize --output @out");
  const Metadata facts = SafetensorsFile(words("@out").front()).metadata();
  EXPECT_EQ(facts.at("classes"), R"(["a,\n\"b\\", ")"
                                 "\u03B9\"]");
  EXPECT_EQ(facts.at("mean"), "[0.1, 3.0]");
  EXPECT_EQ(facts.at("deviation"), "[1.0, 2.0]");
}

TEST_F(TrainMlp, ManyRanksMatchOneAtTheSameGlobalBatch) {
  const std::string flags = "--optimizer sgd --lr 0.1 --momentum 0.9 ";
  train(1, flags + "--batch-size 10 --output @one");
  train(2, flags + "--batch-size 5 --workers 2 --output @two");
  const SafetensorsFile one(scratch.path("one"));
  const SafetensorsFile two(scratch.path("two"));
  ASSERT_EQ(one.tensors().size(), 6U);
  for (const TensorInfo& info : one.tensors()) {
    const std::vector<float> expected = one.read<float>(info.name);
    const std::vector<float> got = two.read<float>(info.name);
    for (std::size_t at = 0; at < got.size(); ++at) EXPECT_NEAR(got[at], expected[at], 1e-5);
  }
}

TEST_F(TrainMlp, AccuracyCountsEachSampleOnceInEveryMode) {
  scratch.write("test.csv", "0.1,1,0.3,x\n1.2,1,-1.5,y\n0.1,1,0.3,z\n");
  for (const std::string shard : {"none", "optimizer", "full"}) {
    const std::string flags = "--json --epochs 30 --lr 0.03 --test-data @test.csv --shard ";
    const std::string last = lines_of(train(4, flags + shard).out).at(29);
    EXPECT_DOUBLE_EQ(std::stod(json_field(last, "test_accuracy")), 2.0 / 3) << shard;
  }
}

TEST_F(TrainMlp, AMistakeGivesOneMessage) {
  scratch.write("bad.csv", "1,2,0\n3,four,1\n");
  scratch.write("junk", "junk");
  std::string tall;
  for (int row = 0; row < 250'000; ++row) tall += "1,0\n2,1\n";
  scratch.write("tall.csv", tall);
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"--no-such-flag", "--no-such-flag"},
      {"--lr nan", "--lr: \"nan\""},
      {"--hidden 8,,4", "--hidden"},
      {"--batch-size 0", "--batch-size"},
      {"--backend smh", "\"smh\" is not one of"},
      {"--backend mpi", "Choose the backend auto"},
      {"--hidden 1000000,1000000", "one layer would take"},
      {"--resume", "--checkpoint"},
      {"--hidden 1000000 --batch-size 1000000 --data @tall.csv", "Lower --batch-size"},
      {"--separator ::", "--separator"},
      {"--header 99", "Set --header to"},
      {"--validation 1", "leaves none of 50 samples"},
      {"--predict @table.csv --json", "needs --predictions"},
      {"--predict @bad.csv --predictions @bad.csv", "would be overwritten"},
      {"--predict @table.csv --epochs 0", "needs a trained model"},
      {"--output @table.csv", "would be overwritten"},
      {"--data @none.csv", "No such file"},
      {"--data @bad.csv", "bad.csv, line 2, column 2"},
      {"--output @no/weights", "does not exist"},
      {"--init @junk", "cut short"},
      {"--checkpoint @junk --resume", "cut short"},
      {"--virtual-ranks 2", "2 virtual ranks"}};
  for (const auto& [flags, cause] : mistakes) {
    const Finished finished = run(command(tutti_run(3), flags));
    EXPECT_NE(finished.status, 0) << flags;
    EXPECT_EQ(count_of(finished.err, cause), 1U) << finished.err;
    EXPECT_EQ(finished.out, "") << "it is found before training";
  }
  EXPECT_EQ(read_file(scratch.path("junk")), "junk");
  const Finished help = run(command(tutti_run(3), "--help"));
  EXPECT_EQ(help.status, 0);
  EXPECT_EQ(count_of(help.out, "Trains a multilayer perceptron"), 1U);
  EXPECT_EQ(count_of(run(command(mpirun(3), "--lr x")).err, "--lr: \"x\""), 1U);
}

TEST_F(TrainMlp, PrintsItsVersionOnce) {
  for (const Words& launcher : {Words(), tutti_run(3), mpirun(2)}) {
    const Finished finished = run(command(launcher, "--version"));
    EXPECT_EQ(finished.status, 0) << finished.err;
    EXPECT_EQ(finished.out, fmt::format("{}\n", tutti_version()));
  }
}

TEST_F(TrainMlp, FlagsStateTheHeaderAndTheSeparator) {
  scratch.write("colons.txt", "1:2:0\n10:20:30\n1:0.5:0\n2:1.5:1\n3:0.5:1\n");
  const std::string out = train(1, "--data @colons.txt --separator : --header 2 --label 30").out;
  EXPECT_EQ(count_of(out, "3 samples, none to test, 2 features, 2 classes"), 1U) << out;
  EXPECT_EQ(count_of(out, "counts the rows, is used as a feature. --ignore leaves it out."), 1U);
}

TEST_F(TrainMlp, OutputThatIsLostFailsTheRunAndKeepsItsWork) {
  const auto redirected = [&](const Words& launcher, const std::string& flags,
                              const std::string& redirection) {
    Words shell = launcher;
    shell.insert(shell.end(), {"sh", "-c", R"(exec "$0" "$@" )" + redirection});
    return run(command(shell, flags));
  };
  for (const char* flags : {"--json --epochs 1 --output @out", "--json --epochs 1000000000",
                            "--epochs 1", "--predict @table.csv", "--help"}) {
    const Finished finished = redirected(tutti_run(2), flags, ">/dev/full");
    EXPECT_EQ(finished.status, 1) << flags;
    EXPECT_EQ(count_of(finished.err, "standard output: No space left"), 1U) << finished.err;
  }
  EXPECT_EQ(SafetensorsFile(scratch.path("out")).tensors().size(), 6U);
  EXPECT_EQ(redirected({}, "--json", "2>/dev/full").status, 1);
  EXPECT_EQ(redirected({}, "--json", ">&-").status, 1);
  EXPECT_EQ(redirected({}, "--json", "2>&-").status, 0);
}

TEST_F(TrainMlp, AModelThatCannotFitIsRefusedByItsCause) {
  // No layer has over 400 MB, but the model has 2 TB.
  std::string widths = "10000";
  for (int layer = 0; layer < 5000; ++layer) widths += ",10000";
  const Finished deep = run(command(tutti_run(2), "--hidden " + widths));
  EXPECT_EQ(deep.status, 1);
  EXPECT_EQ(count_of(deep.err, "GiB of memory on each of 2 ranks, but"), 1U) << deep.err;
}

TEST_F(TrainMlp, RespectsTheMemoryLimitOfItsCgroup) {
  if (run({"unshare", "--mount", "true"}).status != 0) GTEST_SKIP() << "mounting needs root";
  // Plain files stand for the groups, of both versions, and only this command sees them.
  const std::string script = R"(
      mount -t tmpfs none /sys/fs/cgroup
      (cd /sys/fs/cgroup; mkdir memory; echo 0 >memory.swap.max
       echo 268435456 | tee memory.max memory/memory.limit_in_bytes >memory/memory.memsw.limit_in_bytes)
      exec "$0" "$@")";
  const auto capped = [&](Words launcher, const std::string& flags) {
    launcher.insert(launcher.begin(), {"unshare", "--mount", "sh", "-ec", script});
    return run(command(launcher, flags));
  };
  const std::string layer = capped({}, "--hidden 70000,70000").err;
  EXPECT_EQ(count_of(layer, "(its cgroup) allows 256 MiB"), 1U) << layer;
  // It would fit once, but the ranks share the limit.
  const std::string twice = capped(tutti_run(2), "--hidden 3500,3500 --shard none").err;
  EXPECT_EQ(count_of(twice, "(its cgroup) allows 128 MiB for each"), 1U) << twice;
  EXPECT_EQ(capped(tutti_run(2), "--epochs 1").status, 0);
}

// A sanitizer needs more address space than any such limit leaves.
#ifndef TUTTI_TEST_SANITIZED
TEST_F(TrainMlp, RespectsUlimitAndRunsWhatFitsUnderIt) {
  const auto capped = [&](const std::string& flags) {
    return run(command({"sh", "-c", R"(ulimit -v 1000000; exec "$0" "$@")"}, flags));
  };
  EXPECT_EQ(count_of(capped("--hidden 70000,70000").err, "`ulimit -v` allows 976 MiB"), 1U);
  const Finished adam = capped("--hidden 9000,9000");
  EXPECT_EQ(count_of(adam.err, "needs 1.2 GiB of memory, but `ulimit -v`"), 1U) << adam.err;
  const Finished short_data = capped("--hidden 1000 --batch-size 1000000000 --epochs 1");
  EXPECT_EQ(short_data.status, 0) << short_data.err;
}
#endif

TEST_F(TrainMlp, DrawsABarOnlyOnATerminal) {
  for (const Words& launcher : {tutti_run(2), mpirun(2)}) {
    const Words line = command(launcher, "--epochs 1");
    const Finished plain = run(line);
    EXPECT_EQ(count_of(plain.out, "epoch 1/1"), 1U);
    EXPECT_EQ(plain.out.find_first_of("\r\x1B"), std::string::npos) << plain.out;
  }
  std::string shell_line;
  for (const std::string& word : command({}, "--epochs 1"))
    shell_line += fmt::format("'{}' ", word);
  const Finished shown = run({"script", "-qec", shell_line, "/dev/null"}, {{"TERM", "xterm"}});
  EXPECT_GE(count_of(shown.out, "\repoch 1/1 [="), 1U) << shown.out;
  EXPECT_GE(count_of(shown.out, " left"), 1U);
}

TEST_F(TrainMlp, ALossThatIsNotFiniteEndsTheRunAndKeepsTheCheckpoint) {
  const std::string flags = "--optimizer sgd --checkpoint @saved --resume ";
  train(2, flags + "--max-steps 3");
  const std::string good = read_file(scratch.path("saved"));
  const Finished finished = run(command(tutti_run(2), flags + "--lr 1e30 --output @out"));
  EXPECT_EQ(finished.status, 1);
  EXPECT_EQ(count_of(finished.err, "the loss is not finite at step 5"), 1U) << finished.err;
  EXPECT_TRUE(read_file(scratch.path("saved")) == good);
  EXPECT_EQ(scratch.names(), (Words{"saved", "table.csv"}));
}

TEST_F(TrainMlp, TrainsAsPyTorchDoesAndSharesItsFiles) {
  const char* python = std::getenv("TUTTI_PYTHON");
  if (python == nullptr || *python == '\0') GTEST_SKIP() << "TUTTI_PYTHON names no PyTorch";
  train(1, "--seed 3 --epochs 2 --lr 0.01 --standardize --output @weights --checkpoint @saved");
  const Finished finished = run({python, data_path("../train_mlp/peer.py"), scratch.path()});
  ASSERT_EQ(finished.status, 0) << finished.err;

  for (const std::string type : {"float16", "bfloat16"}) {
    train(2, fmt::format("--init @{} --epochs 0 --shard full --output @loaded", type));
    EXPECT_EQ(SafetensorsFile(scratch.path("loaded")).read<float>("2.weight"),
              SafetensorsFile(scratch.path(type)).read<float>("2.weight"));
  }
}

}  // namespace
}  // namespace tutti::test
