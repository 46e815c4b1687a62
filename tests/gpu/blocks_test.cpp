// The kernels in which a block's threads work together, at the sizes where that work changes.
#include <functional>
#include <map>

#include <gtest/gtest.h>

#include "core/base/arithmetic.h"
#include "tests/gpu/bench.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

using namespace nn::detail;
using tutti::detail::divide_up;

/// Matrices of one shape. Each starts `shift` floats after an aligned address, with the same values
/// whatever the shift.
struct Rows {
  Bench& bench;
  std::int64_t count;
  std::int64_t length;
  std::size_t shift = 0;

  float* matrix() const { return bench.floats(count * length, shift); }
  float* row() const { return bench.floats(length, shift); }
  float* column() const { return bench.floats(count); }
  RowMoments* moments() const { return reinterpret_cast<RowMoments*>(bench.floats(2 * count)); }
};

struct BlockCase {
  /// For each item.
  int barriers;
  std::function<void(const Rows&)> run;
};

void run_softmax(const Rows& r, bool is_log) {
  r.bench.run(SoftmaxRows{r.count, r.matrix(), r.matrix(), r.length, is_log});
}

void run_cross_entropy_in_place(const Rows& r) {
  std::vector<std::int64_t> targets(r.count);
  for (std::int64_t i = 0; i < r.count; ++i) targets[i] = (i + 1) * (r.length - 1) / r.count;
  float* logits = r.matrix();
  r.bench.run(CrossEntropy{r.count, logits, r.bench.put(targets), r.length, r.column(), logits});
}

void run_attention_weights(const Rows& r) {
  r.bench.run(AttentionWeights{.count = r.count,
                               .scores = r.matrix(),
                               .gradients = r.matrix(),
                               .queries = r.count,
                               .length = r.length,
                               .scale = 0.5F,
                               .first_reach = r.length * 3 / 4 + 1});
}

// In these two a row's length is that of the sums, which run down the columns.

void run_column_sums(const Rows& r) {
  r.bench.run(Reduce{r.count, ReduceOp::Sum, r.column(), r.matrix(), r.length, r.count, r.length});
}

void run_norm_weight_grad(const Rows& r) {
  const Rows tall{r.bench, r.length, r.count, r.shift};
  r.bench.run(NormWeightGrad{divide_up(tall.length, NormWeightGrad::kColumns), tall.row(),
                             tall.matrix(), tall.moments(), tall.matrix(), tall.length, tall.count,
                             tall.count, tall.row()});
}

std::map<std::string, BlockCase> block_cases() {
  return {
      {"softmax", {2, [](const Rows& r) { run_softmax(r, false); }}},
      {"log_softmax", {2, [](const Rows& r) { run_softmax(r, true); }}},
      {"softmax's gradient",
       {1,
        [](const Rows& r) {
          float* result = r.matrix();
          r.bench.run(Map{r.count * r.length,
                          {1, {r.count * r.length}, {{1, 1, 1}}},
                          MapOp::MultiplyScalar,
                          result,
                          result,
                          result,
                          0.1F});
          r.bench.run(SoftmaxGrad{r.count, r.matrix(), r.matrix(), result, r.length});
        }}},
      {"cross-entropy", {2, run_cross_entropy_in_place}},
      {"attention", {3, run_attention_weights}},
      {"norm",
       {2,
        [](const Rows& r) {
          r.bench.run(NormaliseRows{r.count, r.matrix(), r.moments(), r.matrix(), r.row(), r.row(),
                                    r.length, 1e-2F});
        }}},
      {"norm's gradient",
       {2,
        [](const Rows& r) {
          r.bench.run(NormaliseRowsGrad{r.count, r.matrix(), r.matrix(), r.moments(), r.matrix(),
                                        r.row(), r.length, true, r.matrix()});
        }}},
      {"norm's weights", {2, run_norm_weight_grad}},
      {"maxima of rows",
       {1,
        [](const Rows& r) {
          r.bench.run(
              Reduce{r.count, ReduceOp::Max, r.column(), r.matrix(), r.length, 1, r.length});
        }}},
      {"sums of columns", {1, run_column_sums}},
  };
}

std::vector<float> results_on(Device device, const BlockCase& kernel, std::size_t shift) {
  Bench bench(device);
  kernel.run({bench, 11, 1030, shift});
  return bench.results();
}

TEST(GpuBlocks, MatchTheCpuAtEveryLength) {
  expect_same_as_cpu(1e-4F, [](Bench& bench) {
    for (const auto& [name, kernel] : block_cases()) {
      // Within a quad, a warp and a block, at their ends and beyond.
      for (const std::int64_t length : {1, 3, 32, 128, 129, 1024, 1030, 2501}) {
        kernel.run({bench, 11, length});
      }
    }
  });
}

TEST(GpuBlocks, GiveTheSameBitsAtAnyAlignment) {
  TUTTI_NEEDS_GPUS(1);
  on_ranks(1, [](Communicator& world) {
    for (const auto& [name, kernel] : block_cases()) {
      EXPECT_TRUE(results_on(world.device(), kernel, 0) == results_on(world.device(), kernel, 1))
          << name;
    }
  });
}

TEST(GpuBlocks, TheSimulatorCatchesEachRemovedBarrier) {
  TUTTI_NEEDS_SIMULATOR();
  on_ranks(1, [](Communicator& world) {
    for (const auto& [name, kernel] : block_cases()) {
      drop_barrier(0);
      const std::vector<float> intact = results_on(world.device(), kernel, 0);
      for (int n = 1; n <= kernel.barriers + 1; ++n) {
        drop_barrier(n);
        EXPECT_EQ(results_on(world.device(), kernel, 0) == intact, n > kernel.barriers)
            << name << " without barrier " << n;
      }
    }
  });
}

TEST(GpuBlocks, TakeMoreRowsThanALaunchHasBlocks) {
  expect_same_as_cpu(kLibraryFunctions,
                     [](Bench& bench) { run_softmax({bench, 66'000, 3}, true); });
}

TEST(GpuBlocks, TreatInfinitiesAndNanAsTheCpuDoes) {
  expect_same_as_cpu(kLibraryFunctions, [](Bench& bench) {
    constexpr std::int64_t kLength = 1500;
    for (const float rest : {1.0F, -INFINITY}) {
      for (const float odd : {-INFINITY, INFINITY, NAN, 200.0F}) {
        std::vector<float> row(kLength, rest);
        row[1400] = odd;
        const float* in = bench.put(row);
        bench.run(SoftmaxRows{1, bench.floats(kLength), in, kLength});
        bench.run(CrossEntropy{1, in, bench.put<std::int64_t>({7}), kLength, bench.floats(1),
                               bench.floats(kLength)});
        bench.run(Reduce{1, ReduceOp::Max, bench.floats(1), in, kLength, 1, kLength});
        bench.run(AttentionWeights{.count = 1,
                                   .scores = bench.floats(kLength),
                                   .gradients = bench.floats(kLength),
                                   .length = kLength,
                                   .offsets = in});
      }
    }
  });
}

TEST(GpuBlocks, AnEmbeddingsGradientHasTheBitsOfTheCpu) {
  expect_same_as_cpu(kExact, [](Bench& bench) {
    // Wider than a block, and then more indices than one launch takes.
    for (const auto& [count, width] : {std::pair{70, 1100}, std::pair{8300, 5}}) {
      std::vector<std::int64_t> indices(count);
      for (std::int64_t i = 0; i < count; ++i) indices[i] = i * i % 13 - 1;
      bench.run(ScatterRows{width, bench.floats(std::size_t{11} * width),
                            bench.floats(indices.size() * width), bench.put(indices), count, 11});
    }
  });
}

TEST(GpuBlocks, OneLaunchUpdatesTensorsOfAnySize) {
  expect_same_as_cpu(kExact, [](Bench& bench) {
    std::vector<SgdUpdate> updates;
    std::vector<ScaleBy> scalings;
    const float* factor = bench.floats(1);
    for (const std::int64_t count : {5, 0, 4096, 1, 9001, 4097}) {
      updates.push_back({count, bench.floats(count + 1), bench.floats(count + 1), nullptr,
                         0.001F * static_cast<float>(count)});
      scalings.push_back({count, updates.back().weights, factor});
    }
    bench.run_together(updates);
    bench.run_together(scalings);
    // Updates of the same weights do not commute, so they must keep their order.
    updates[2].weight_decay = 0.5F;
    updates.push_back({4000, updates[2].weights + 9, bench.floats(4000), nullptr, 0.3F, 0.2F});
    bench.run_together(updates);
  });
  expect_same_as_cpu(kOtherOrder, [](Bench& bench) {
    std::vector<SquareSums> sums;
    for (const std::int64_t length : {1, 256, 4097, 9001}) {
      const std::int64_t count = divide_up(length, SquareSums::kBlock);
      sums.push_back({count, bench.floats(count), bench.floats(length), length});
    }
    bench.run_together(sums);
  });
}

}  // namespace
}  // namespace tutti::test
