// Each GPU kernel against the CPU's, on the same inputs.
#include <gtest/gtest.h>

#include "tests/gpu/bench.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

using namespace nn::detail;

constexpr std::int64_t kRows = 37;
constexpr std::int64_t kColumns = 53;
constexpr std::int64_t kCount = kRows * kColumns;
/// Reads `a` transposed, and broadcasts `b` along the rows.
constexpr Walk kWalk{2, {kColumns, kRows}, {{1, kRows, 1}, {kColumns, 1, 0}}};

Walk line(std::int64_t count) { return {1, {count}, {{1, 1, 1}}}; }

std::vector<std::int64_t> indices_below(std::int64_t limit, std::size_t count) {
  std::vector<std::int64_t> indices(count);
  for (std::size_t i = 0; i < count; ++i) indices[i] = static_cast<std::int64_t>(i * i) % limit;
  indices.back() = limit;
  return indices;
}

TEST(GpuKernels, Map) {
  expect_same_as_cpu(kLibraryFunctions, [](Bench& bench) {
    for (int op = 0; op < kMapOpCount; ++op) {
      bench.run(Map{kCount, kWalk, static_cast<MapOp>(op), bench.floats(kCount),
                    bench.floats(kCount), bench.floats(kColumns), 1.5F});
      bench.run(Map{kColumns, line(kColumns), static_cast<MapOp>(op), bench.floats(kColumns),
                    bench.floats(kColumns, 1), bench.floats(kColumns), 1.5F});
    }
  });
}

TEST(GpuKernels, MoreElementsThanThreads) {
  expect_same_as_cpu(kExact, [](Bench& bench) {
    constexpr std::int64_t kMany = (1 << 24) + 1001;
    float* ones = bench.put(std::vector<float>(kMany, 1));
    // With an operand that is broadcast, each element is an index.
    bench.run(Map{kMany, {1, {kMany}, {{1, 1, 0}}}, MapOp::Add, ones, ones, bench.put<float>({2})});
    bench.run(Reduce{4097, ReduceOp::Sum, bench.floats(4097), ones, kMany, 1, 4096, 4097});
    bench.run(Map{0, line(0), MapOp::Add, nullptr, nullptr, nullptr});
  });
}

TEST(GpuKernels, CopyThroughEveryType) {
  expect_same_as_cpu(kExact, [](Bench& bench) {
    for (int type = 0; type <= static_cast<int>(DType::Bool); ++type) {
      const auto dtype = static_cast<DType>(type);
      float* values = bench.floats(kCount);
      bench.run(Map{kCount, line(kCount), MapOp::MultiplyScalar, values, values, values, 40});
      void* between = bench.put(std::vector<double>(kCount));
      bench.run(Copy{kCount, kWalk, dtype, between, DType::Float32, values});
      bench.run(Copy{5, line(5), dtype, between, dtype, nullptr, 3});
      bench.run(Copy{kCount, line(kCount), DType::Float32, bench.floats(kCount), dtype, between});
    }
  });
}

TEST(GpuKernels, ReduceAndArgMax) {
  expect_same_as_cpu(kOtherOrder, [](Bench& bench) {
    const float* in = bench.floats(kCount);
    for (const ReduceOp op : {ReduceOp::Sum, ReduceOp::SumOfSquares, ReduceOp::Max}) {
      bench.run(Reduce{kRows * 2, op, bench.floats(kRows * 2), in, kColumns, 1, 40, 2});
      bench.run(Reduce{kColumns, op, bench.floats(kColumns), in, kRows, kColumns, kRows, 1});
    }
    std::int64_t* best = bench.put(std::vector<std::int64_t>(kRows));
    bench.run(ArgMax{kRows, best, in, kColumns, 1});
    bench.run(Copy{kRows, line(kRows), DType::Float32, bench.floats(kRows), DType::Int64, best});
  });
}

TEST(GpuKernels, RowsByIndexAndDropout) {
  expect_same_as_cpu(kExact, [](Bench& bench) {
    const std::int64_t* indices = bench.put(indices_below(11, kRows));
    bench.run(GatherRows{kCount, bench.floats(kCount), bench.floats(11 * kColumns), indices, 11,
                         kColumns});
    bench.run(ScatterRows{kColumns, bench.floats(11 * kColumns), bench.floats(kCount), indices,
                          kRows, 11});
    bench.run(RandomMask{kCount, bench.floats(kCount), bench.floats(kCount), 99, 0.25F, 1.25F});
  });
}

TEST(GpuKernels, CrossEntropy) {
  expect_same_as_cpu(kLibraryFunctions, [](Bench& bench) {
    bench.run(CrossEntropy{kRows, bench.floats(kCount), bench.put(indices_below(kColumns, kRows)),
                           kColumns, bench.floats(kRows), bench.floats(kCount), bench.floats(kRows),
                           bench.floats(kRows), true, 4});
  });
}

TEST(GpuKernels, SoftmaxAndAttention) {
  expect_same_as_cpu(kLibraryFunctions, [](Bench& bench) {
    for (const bool is_log : {false, true}) {
      bench.run(SoftmaxRows{kRows, bench.floats(kCount), bench.floats(kCount), kColumns, is_log});
    }
    bench.run(SoftmaxGrad{kRows, bench.floats(kCount), bench.floats(kCount), bench.floats(kCount),
                          kColumns});
    bench.run(AttentionWeights{.count = kRows,
                               .scores = bench.floats(kCount),
                               .gradients = bench.floats(kCount),
                               .heads = 4,
                               .queries = 10,
                               .length = kColumns,
                               .scale = 0.5F,
                               .first_reach = 47,
                               .offsets = bench.floats(kColumns),
                               .dropout = 0.25F,
                               .dropout_key = 7,
                               .in_dropout = {0, 10 * kColumns, kColumns}});
  });
}

TEST(GpuKernels, LayerNorm) {
  expect_same_as_cpu(kOtherOrder, [](Bench& bench) {
    auto* moments = reinterpret_cast<RowMoments*>(bench.floats(2 * kRows));
    const float* in = bench.floats(kCount);
    const float* weight = bench.floats(kColumns);
    const float* gradient = bench.floats(kCount);
    bench.run(NormaliseRows{kRows, bench.floats(kCount), moments, in, weight,
                            bench.floats(kColumns), kColumns, 1e-5F});
    bench.run(
        NormaliseRowsGrad{kRows, bench.floats(kCount), gradient, moments, in, weight, kColumns});
    bench.run(
        NormWeightGrad{4, bench.floats(2 * kColumns), gradient, moments, in, kColumns, kRows, 20});
  });
}

TEST(GpuKernels, Optimizers) {
  expect_same_as_cpu(kExact, [](Bench& bench) {
    bench.run(SgdUpdate{kCount, bench.floats(kCount), bench.floats(kCount), bench.floats(kCount),
                        0.1F, 0.01F, 0.9F, 1, true});
    float* squares = bench.floats(kCount);
    bench.run(Map{kCount, line(kCount), MapOp::Abs, squares, squares, squares});
    bench.run(AdamUpdate{kCount, bench.floats(kCount), bench.floats(kCount), bench.floats(kCount),
                         squares, 0.01F, 0.999F, 0.1F, 0.999F, 0.001F, 0.01F, 3, 1e-8F});
  });
}

// TF32 would miss this tolerance by a factor of a hundred.
TEST(GpuKernels, ProductsInEveryLayout) {
  expect_same_as_cpu(2e-5F, [](Bench& bench) {
    constexpr std::int64_t kM = 19, kN = 23, kK = 31, kStride = 40, kMatrix = kStride * kStride;
    for (int layout = 0; layout < 8; ++layout) {
      const std::int64_t batch = layout < 4 ? 1 : 3;
      bench.run(Gemm{bench.floats(batch * kM * kN),
                     {bench.floats(batch * kMatrix) + 1, kStride, layout % 2 == 1, kMatrix},
                     {bench.floats(kMatrix), kStride, layout / 2 % 2 == 1, 0},
                     layout % 3 == 0 ? bench.floats(kN) : nullptr,
                     kM,
                     kN,
                     kK,
                     batch});
    }
  });
}

TEST(GpuKernels, DeterministicProductsIgnoreAlignment) {
  TUTTI_NEEDS_GPUS(1);
  on_ranks(1,
           [](Communicator& world) {
             constexpr std::int64_t kSide = 64, kSize = kSide * kSide;
             const std::vector<float> values = random_floats(kSize, 1);
             const auto square = [&](std::size_t shift) {
               const OnGpu<float> in(std::vector<float>(kSize + shift), world.device());
               const OnGpu<float> out(std::vector<float>(kSize + shift), world.device());
               tutti::detail::copy(values, in.view().slice(shift, kSize));
               const float* matrix = in.data() + shift;
               kernels(world.device())
                   .run(Gemm{out.data() + shift,
                             {matrix, kSide},
                             {matrix, kSide, true},
                             nullptr,
                             kSide,
                             kSide,
                             kSide});
               std::vector<float> result = out.read();
               result.erase(result.begin(), result.end() - kSize);
               return result;
             };
             EXPECT_TRUE(square(0) == square(1));
           },
           {.reproducible = true});
}

}  // namespace
}  // namespace tutti::test
