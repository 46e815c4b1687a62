// Using a trained model again: --init, --validation, --epochs 0 and --predict.
#include <cmath>

#include <fmt/core.h>

#include <tutti/safetensors.h>

#include "tests/support/paths.h"
#include "tests/train_mlp/fixture.h"

namespace tutti::test {
namespace {

class Reuse : public TrainMlp {
 protected:
  double last(const Finished& finished, const std::string& field) const {
    return std::stod(json_field(lines_of(finished.out).back(), field));
  }

  /// A model without hidden layers, whose logits are its two features, less `mean`.
  void write_identity(const std::string& classes) const {
    const std::vector<float> weight = {1, 0, 0, 1};
    const std::vector<float> bias = {0, 0};
    write_safetensors(scratch.path("identity"), {{"0.weight", weight, {2, 2}}, {"0.bias", bias}},
                      {{"classes", classes}, {"mean", "[10, 0]"}, {"deviation", "[1, 1]"}});
  }

  /// Without the fixture's data and layers.
  Finished run_bare(Words launcher, const std::string& flags) const {
    launcher.push_back(program_path("train_mlp"));
    for (const std::string& word : words("--device cpu " + flags)) launcher.push_back(word);
    return run(launcher);
  }

  void expect_refused(const std::string& flags, const std::string& cause) const {
    const Finished finished = run(command(tutti_run(2), flags));
    EXPECT_EQ(finished.status, 1) << flags;
    EXPECT_EQ(count_of(finished.err, cause), 1U) << finished.err;
  }
};

TEST_F(Reuse, WeightsAndCheckpointsBringTheirClassesAndStatistics) {
  scratch.write("some.csv", "c,kind,b,a\n-1.5,y,1,1.2\n0.3,z,1,2.1\n");
  const Finished trained = train(2,
                                 "--json --standardize --epochs 5 --lr 0.03 --test-data @some.csv "
                                 "--output @weights --checkpoint @saved");
  for (const std::string file : {"@weights", "@saved"}) {
    const Finished again =
        run_bare(tutti_run(3), "--json --epochs 0 --data @some.csv --init " + file);
    ASSERT_EQ(lines_of(again.out).size(), 1U) << again.err;
    EXPECT_EQ(json_field(again.out, "world_size"), "3");
    EXPECT_EQ(last(again, "test_loss"), last(trained, "test_loss"));
    EXPECT_EQ(last(again, "test_accuracy"), last(trained, "test_accuracy"));
    EXPECT_EQ(count_of(again.err, "warning"), 0U) << again.err;
  }

  scratch.write("renamed.csv", "a,b,c,kind\n1,1,1,x\n1,1,1,y\n1,1,1,aa\n");
  expect_refused("--init @weights --data @renamed.csv", "\"aa\" is not among");
  expect_refused("--checkpoint @saved --resume --data @renamed.csv", "\"aa\" is not among");
  expect_refused("--init @saved --hidden 7", "was trained with --hidden 7,5");
  expect_refused("--init @saved --checkpoint @saved", "would overwrite");
}

TEST_F(Reuse, AModelKnowsWhichColumnHeldItsLabels) {
  scratch.write("first.csv", "1,2.5,0\n0,-2.5,0\n1,3.5,1\n0,-3.5,1\n");
  train(2, "--data @first.csv --label 1 --epochs 40 --lr 0.05 --output @weights");
  EXPECT_EQ(last(train(2, "--data @first.csv --init @weights --epochs 0 --json"), "test_accuracy"),
            1);
}

TEST_F(Reuse, AResumedRunKeepsItsStatisticsAndItsValidationSet) {
  const std::string flags = "--validation 0.2 --checkpoint @saved --resume ";
  train(2, flags + "--standardize --max-steps 3");
  EXPECT_TRUE(weights(2, flags + "--seed 9") == weights(2, "--validation 0.2 --standardize"));
}

TEST_F(Reuse, AVersion1CheckpointServesAsWeights) {
  const std::string old = data_path("files/version1.safetensors");
  train(1, "--epochs 0 --output @out --init " + old);
  EXPECT_EQ(SafetensorsFile(scratch.path("out")).read<float>("2.weight"),
            SafetensorsFile(old).read<float>("2.weight"));
  expect_refused("--standardize --init " + old, "trained without --standardize");
}

TEST_F(Reuse, ValidationRowsAreNeitherTrainedOnNorInTheStatistics) {
  // The mean of powers of two tells which rows it was taken from.
  std::string table;
  for (int row = 0; row < 10; ++row) table += fmt::format("{},{}\n", 8 << row, row % 2);
  scratch.write("powers.csv", table);
  const Finished finished = train(2,
                                  "--data @powers.csv --validation 0.2 --standardize --json "
                                  "--epochs 1 --checkpoint @saved");
  const SafetensorsFile saved(scratch.path("saved"));
  EXPECT_EQ(saved.read<double>("loss_samples").front(), 8);
  const int kept = std::stoi(saved.metadata().at("mean").substr(1));
  std::string held;
  for (int row = 0; row < 10; ++row) {
    if ((kept >> row & 1) == 0) held += lines_of(table)[row] + '\n';
  }
  ASSERT_EQ(lines_of(held).size(), 2U);
  scratch.write("held.csv", held);
  const Finished again = train(1, "--data @held.csv --init @saved --epochs 0 --json");
  EXPECT_EQ(last(finished, "validation_loss"), last(again, "test_loss"));
  EXPECT_EQ(last(finished, "validation_accuracy"), last(again, "test_accuracy"));
}

TEST_F(Reuse, TestLossIsTheMeanCrossEntropy) {
  write_identity(R"(["p", "q"])");
  scratch.write("test.csv", "10,0,p\n11,0,p\n12,0,q\n");
  const Finished finished =
      train(2, "--init @identity --hidden none --data @test.csv --epochs 0 --json");
  const double expected = std::log(2) + std::log1p(std::exp(-1)) + std::log1p(std::exp(2));
  EXPECT_NEAR(last(finished, "test_loss"), expected / 3, 1e-6);
  EXPECT_DOUBLE_EQ(last(finished, "test_accuracy"), 2.0 / 3);
  EXPECT_EQ(json_field(finished.out, "epoch"), "null");
}

TEST_F(Reuse, PredictsInTheFilesOrderOnAnyNumberOfRanks) {
  write_identity(R"(["p", "q"])");
  scratch.write("new.csv", "11,0\n10,2\n13,0\n");
  const std::string expected = "row,class,probability\n1,p,0.731059\n2,q,0.880797\n3,p,0.952574\n";
  for (const Words& launcher : {Words{}, tutti_run(2), tutti_run(4)}) {
    const Finished finished = run_bare(launcher, "--init @identity --predict @new.csv");
    EXPECT_EQ(finished.out, expected) << finished.err;
  }
  scratch.write("test.csv", "10,0,p\n");
  train(4,
        "--init @identity --hidden none --data @test.csv --epochs 0 --shard full --json "
        "--predict @new.csv --predictions @out.csv");
  EXPECT_EQ(read_file(scratch.path("out.csv")), expected);

  scratch.write("huge.csv", "1,1,1\n3e38,3e38,-3e38\n");
  expect_refused("--standardize --epochs 1 --predict @huge.csv", "row 2 is not finite");
}

TEST_F(Reuse, PredictedNamesStayTextInASpreadsheet) {
  scratch.write("new.csv", "99,0\n10,99\n");
  const auto cells = [&](const std::string& classes) {
    write_identity(classes);
    const Words lines = lines_of(run_bare({}, "--init @identity --predict @new.csv").out);
    const auto cell = [](const std::string& line) { return line.substr(2, line.rfind(',') - 2); };
    return Words{lines.at(0).substr(0, 3), cell(lines.at(1)), cell(lines.at(2))};
  };
  EXPECT_EQ(cells(R"(["=1+1", "@x"])"), (Words{"row", "'=1+1", "'@x"}));
  EXPECT_EQ(cells(R"(["1-2", "SEPT2"])"), (Words{"row", "'1-2", "'SEPT2"}));
  EXPECT_EQ(cells(R"(["True", "-a,\"b"])"), (Words{"row", "'True", R"("'-a,""b")"}));
  EXPECT_EQ(cells(R"(["-1", "1234567890123456"])"), (Words{"row", "-1", "'1234567890123456"}));
  EXPECT_EQ(cells(R"(["marten", "caf\u00E9"])"), (Words{"\uFEFF", "marten", "caf\u00E9"}));
}

}  // namespace
}  // namespace tutti::test
