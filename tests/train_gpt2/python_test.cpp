// train_gpt2 beside transformers, and its scripts. TUTTI_PYTHON names a Python that has the
// libraries, and TUTTI_GPT2 the folder of a published model, such as distilgpt2.
#include <cstdlib>
#include <iostream>

#include <tutti/tutti.h>

#include "tests/train_gpt2/fixture.h"

namespace tutti::test {
namespace {

class Gpt2WithPython : public TrainGpt2 {
 protected:
  void SetUp() override {
    if (python_ == nullptr || *python_ == '\0' ||
        run({python_, "-c", "import matplotlib, transformers"}).status != 0) {
      GTEST_SKIP() << "TUTTI_PYTHON names no Python with Matplotlib and transformers";
    }
  }

  /// `script` is relative to the project's root.
  Finished python(const std::string& script, Words arguments) const {
    arguments.insert(arguments.begin(), {python_, data_path("../../" + script)});
    return run(arguments);
  }

  float error_of(const std::string& folder) const {
    const Finished finished =
        python("tests/train_gpt2/logits.py", {folder, scratch.path("logits")});
    EXPECT_EQ(finished.status, 0) << finished.err;
    const float error = logit_error(folder, scratch.path("logits"));
    std::cout << folder << ": the logits differ by up to " << error << '\n';
    return error;
  }

 private:
  const char* python_ = std::getenv("TUTTI_PYTHON");
};

TEST_F(Gpt2WithPython, TransformersLoadsTheOutput) {
  train(1, "--layers 2 --width 16 --vocab 37 --output @out");
  EXPECT_LT(error_of(scratch.path("out")), 1e-4);
}

TEST_F(Gpt2WithPython, APublishedModelGivesTheLogitsOfTransformers) {
  const char* folder = std::getenv("TUTTI_GPT2");
  if (folder == nullptr || *folder == '\0') GTEST_SKIP() << "TUTTI_GPT2 names no model's folder";
  EXPECT_LT(error_of(folder), 1e-3);
}

TEST_F(Gpt2WithPython, TextBecomesIdsWithNoSeamBetweenItsPieces) {
  // U+0120 is the tokenizer's name for a space.
  scratch.write("tiny/vocab.json",
                R"({"<|endoftext|>": 0, "a": 1, "b": 2, "\u0120": 3, "ab": 4, "\u0120ab": 5})");
  scratch.write("tiny/merges.txt", "#version: 0.2\na b\n\u0120 ab\n");
  std::string text = "ab";
  std::string ids("\4\0", 2);
  for (int word = 0; word < 100'000; ++word) {
    text += " ab";
    ids.append("\5\0", 2);
  }
  scratch.write("text", "\uFEFF" + text);
  const Finished finished =
      python("examples/train_gpt2/text_to_ids.py", words("@text --model @tiny --output @ids.npy"));
  ASSERT_EQ(finished.status, 0) << finished.err;
  EXPECT_TRUE(read_file(scratch.path("ids.npy")).ends_with('\n' + ids + std::string(2, '\0')));
  EXPECT_EQ(count_of(train(1, "--init @tiny --max-steps 1").out, "100002 tokens"), 1U);
}

// A script may be copied out of the tree, so it has the number in its text.
TEST_F(Gpt2WithPython, TheScriptsHaveTheLibrarysVersion) {
  const std::string version = std::string(tutti_version()) + '\n';
  EXPECT_EQ(python("examples/train_gpt2/text_to_ids.py", {"--version"}).out, version);
  EXPECT_EQ(python("examples/trainer/plot_loss.py", {"--version"}).out, version);
}

TEST_F(Gpt2WithPython, TheLossesOfEitherTrainerArePlotted) {
  const auto plot = [&](const std::string& files) {
    return python("examples/trainer/plot_loss.py", words(files + " --output @loss.svg"));
  };
  const Finished finished = train(1, "--init @tiny --validation 0.2 --json");
  scratch.write("steps", finished.err + finished.out);
  scratch.write("epochs", R"({"epoch": 0, "loss": 0.5, "test_accuracy": 0.8, "test_loss": 0.4})");
  ASSERT_EQ(plot("@steps").status, 0);
  EXPECT_EQ(count_of(read_file(scratch.path("loss.svg")), "<!-- validation -->"), 1U);
  ASSERT_EQ(plot("@epochs").status, 0);
  EXPECT_EQ(count_of(read_file(scratch.path("loss.svg")), "<!-- test -->"), 1U);
  EXPECT_EQ(count_of(plot("@ids.npy").err, "has no rows"), 1U);
}

}  // namespace
}  // namespace tutti::test
