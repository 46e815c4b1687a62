// The CPU's matrix products.
#include "nn/kernels/cpu/gemm.h"

#include <cmath>

#include "tests/nn/support.h"
#include "tests/nn/wide_gemm.h"
#include "tests/support/instruction_sets.h"

namespace tutti::test {
namespace {

using namespace nn;

/// A matrix that starts off any alignment and has gaps between its rows, or columns.
Tensor awkward_matrix(std::int64_t rows, std::int64_t columns, bool transposed, int seed) {
  if (transposed) return awkward_matrix(columns, rows, false, seed).transpose(0, 1);
  return values({rows, columns + 3}, seed).slice(1, 1, columns + 1);
}

/// x [m, k] times weight [n, k] transposed, plus a bias.
struct Problem {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  bool is_x_transposed;
  bool is_weight_transposed;
  Tensor x = awkward_matrix(m, k, is_x_transposed, 1);
  Tensor weight = awkward_matrix(n, k, is_weight_transposed, 2);
  Tensor bias = values({n}, 3);

  /// What the x86 kernels promise, at any vector width: one chain of fused multiply-adds for each
  /// element, and then the bias.
  std::vector<float> fused_chains() const {
    const std::vector<float> a = x.to_vector();
    const std::vector<float> b = weight.to_vector();
    const std::vector<float> c = bias.to_vector();
    std::vector<float> result(m * n);
    for (std::int64_t index = 0; index < m * n; ++index) {
      const float* left = &a[index / n * k];
      const float* right = &b[index % n * k];
      float sum = 0;
      for (std::int64_t at = 0; at < k; ++at) sum = std::fma(left[at], right[at], sum);
      result[index] = sum + c[index % n];
    }
    return result;
  }
};

void for_each_problem(const std::function<void(const Problem&)>& check) {
  const std::array<std::int64_t, 3> sizes[] = {
      {1, 1, 1},
      {5, 3, 7},
      {7, 17, 9},
      {64, 10, 33},
      {50, 70, 300},
      {131, 49, 20},
      {70, 2100, 9},
      {3, 21, 4200},
      {2, 1100, 260},
      {70, 2100, 75},
      {7, 600, 520},
      // Around the fewest rows that fill panels as they multiply, and that are transposed in
      // eights.
      {5, 128, 40},
      {6, 128, 40},
      {9, 15, 33},
      // Transposed rows that span too much memory to be read where they lie: deep, and shallow.
      {131, 70, 600},
      {2100, 20, 32}};
  for (const auto& [m, n, k] : sizes) {
    for (const int layout : {0, 1, 2, 3}) {
      SCOPED_TRACE(testing::Message() << m << " x " << n << " x " << k << ", layout " << layout);
      check({m, n, k, (layout & 1) != 0, (layout & 2) != 0});
    }
  }
}

TEST(Gemm, EveryProductMatchesPlainSums) {
  for_each_problem([](const Problem& p) {
    const Tensor expected = sum(p.x.reshape({p.m, 1, p.k}) * p.weight, 2) + p.bias;
    on_each_instruction_set(
        [&](InstructionSet) { EXPECT_TRUE(is_close(linear(p.x, p.weight, p.bias), expected)); });
  });
}

#ifdef __x86_64__
/// AVX-512's blocking is checked on every processor with AVX2, through vectors that are emulated.
TEST(Gemm, EveryVectorWidthGivesTheBitsOfFusedChains) {
  for_each_problem([](const Problem& p) {
    const std::vector<float> expected = p.fused_chains();
    on_each_instruction_set([&](InstructionSet set) {
      if (set == InstructionSet::Baseline) return;  // Eigen rounds twice where the others fuse.
      EXPECT_TRUE(linear(p.x, p.weight, p.bias).to_vector() == expected);
      if (set != InstructionSet::Avx2) return;

      const auto as_stored = [](const Tensor& matrix, bool transposed) {
        return (transposed ? matrix.transpose(0, 1) : matrix).to_vector();
      };
      const std::vector<float> a = as_stored(p.x, p.is_x_transposed);
      const std::vector<float> b = as_stored(p.weight, p.is_weight_transposed);
      const std::vector<float> bias = p.bias.to_vector();
      std::vector<float> out(p.m * p.n);
      std::vector<float> scratch(nn::detail::Scratch::kSize);
      gemm_with_16_lanes({out.data(),
                          {a.data(), p.is_x_transposed ? p.m : p.k, p.is_x_transposed},
                          {b.data(), p.is_weight_transposed ? p.n : p.k, !p.is_weight_transposed},
                          bias.data(),
                          p.m,
                          p.n,
                          p.k},
                         {scratch.data(), 1 << 16});
      EXPECT_TRUE(out == expected) << "16 emulated lanes";
    });
  });
}
#endif

}  // namespace
}  // namespace tutti::test
