// What a step of train_gpt2 asks of a GPU, as the simulator counts it.
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "tests/gpu/gpus.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

TEST(GpuCosts, AStepOfGpt2SmallKeepsToItsBudget) {
  TUTTI_NEEDS_SIMULATOR();
  const Scratch scratch;
  const Finished finished =
      run({program_path("train_gpt2"), "--data", scratch.write("text", std::string(100'000, 'a')),
           "--layers=12", "--heads=12", "--width=768", "--vocab=50257", "--seq-len=1024",
           "--batch-size=8", "--max-steps=3", "--precision=bf16"},
          {{"TUTTI_SIMULATOR_COUNT", "1"}, {"TUTTI_SIMULATOR_GPUS", "1"}});
  ASSERT_EQ(finished.status, 0) << finished.err;

  std::vector<nlohmann::json> reads;
  for (const std::string& line : lines_of(finished.err)) {
    if (!line.starts_with("GPU simulator: ")) continue;
    reads.push_back(nlohmann::json::parse(line.substr(line.find('{'))));
  }
  ASSERT_EQ(reads.size(), 3U) << "each step reads its loss, and nothing else\n" << finished.err;
  const nlohmann::json& step = reads.back();
  SCOPED_TRACE(step.dump());
  EXPECT_LE(step["launches"], 500);
  EXPECT_EQ(step["waits"], 1);
  EXPECT_LE(step["bytes_held"], 16e9);
  EXPECT_LE(step["bytes_moved"], 120e9);
  EXPECT_EQ(step["kernels_of_unknown_bytes"], 0);

  // The counts miss nothing large. A block has 4 linear layers of 3 products, and 7 in attention.
  EXPECT_EQ(step["products"], 12 * (4 * 3 + 7) + 3);
  // Weights, gradients and two moments, of 124 million floats each.
  EXPECT_GT(step["bytes_held"], 4 * 4 * 124e6);
}

}  // namespace
}  // namespace tutti::test
