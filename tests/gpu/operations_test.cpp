// Operations that take another way on a GPU than on the CPU, with their gradients.
#include <gtest/gtest.h>

#include <tutti/nn.h>

#include "tests/gpu/bench.h"
#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;

Tensor trained(Shape shape, std::uint32_t seed, Device device) {
  Tensor leaf = values(std::move(shape), seed).to(device);
  leaf.set_requires_grad(true);
  return leaf;
}

void pass_back(const Tensor& result) {
  result.backward(values(result.shape(), 99).to(result.device()));
}

TEST(GpuOperations, AttentionOnSlicesOfOneProjection) {
  expect_same_tensors_as_cpu(1e-5F, [](Device device) {
    std::vector<Tensor> results;
    // Heads of 3 features are not aligned, so their samples go one by one.
    for (const std::int64_t features : {4, 3}) {
      manual_seed(1);
      const Tensor x = trained({3, 9, 3, 2, features}, 1, device);
      const Tensor qkv = x.permute({2, 0, 3, 1, 4});
      const Tensor key = qkv.select(0, 1);
      const Tensor value = qkv.select(0, 2);
      value.register_hook([](const Tensor& gradient) { return gradient * 2; });
      const Tensor mask = gt(values({3, 1, 9, 9}, 2), -0.5).to(device);
      const Tensor out =
          attention(qkv.select(0, 0), key, value, {.causal = true, .mask = mask, .dropout = 0.2F});
      pass_back(out + key + attention(key, key, key));
      results.insert(results.end(), {out.detach(), x.grad()});
    }
    return results;
  });
}

TEST(GpuOperations, AttentionWithSeveralBlocksOrUnseenKeys) {
  expect_same_tensors_as_cpu(1e-5F, [](Device device) {
    std::vector<Tensor> results;
    for (const std::int64_t queries : {5, 8, 1030}) {
      const Tensor query = trained({2, 2, queries, 4}, 1, device);
      const Tensor key = trained({2, 2, 8, 4}, 2, device);
      const Tensor value = trained({2, 2, 8, 12}, 3, device);
      const Tensor out = attention(query, key, value, {.causal = true});
      pass_back(out);
      results.insert(results.end(), {out.detach(), query.grad(), key.grad(), value.grad()});
    }
    return results;
  });
}

TEST(GpuOperations, AResidualBlockWithFewOrManyRows) {
  expect_same_tensors_as_cpu(2e-5F, [](Device device) {
    std::vector<Tensor> results;
    for (const std::int64_t rows : {1, 40, 8200}) {
      const std::vector leaves = {trained({rows, 10}, 1, device), trained({10}, 2, device),
                                  trained({10}, 3, device), trained({10, 10}, 4, device),
                                  trained({10}, 5, device)};
      const Tensor out =
          leaves[0] + linear(layer_norm(leaves[0], leaves[1], leaves[2]), leaves[3], leaves[4]);
      pass_back(out);
      results.push_back(out.detach());
      for (const Tensor& leaf : leaves) results.push_back(leaf.grad());
    }
    return results;
  });
}

// A real cuBLAS may round less than it is allowed to.
TEST(GpuOperations, EveryKindOfProductRoundsItsOperandsToThePrecision) {
  TUTTI_NEEDS_SIMULATOR();
  on_ranks(1, [](Communicator& world) {
    constexpr float kExactly = 1 + 0x1p-7F + 0x1p-9F + 0x1p-12F;
    const auto filled = [&](Shape shape, float value) {
      return full(std::move(shape), value, DType::Float32, world.device());
    };
    const auto first = [](const Tensor& x) { return x.to_vector().front(); };
    for (const auto& [precision, kept] : {std::pair{Precision::BFloat16, 1 + 0x1p-7F},
                                          std::pair{Precision::TF32, 1 + 0x1p-7F + 0x1p-9F},
                                          std::pair{Precision::Float32, kExactly}}) {
      set_matmul_precision(precision);
      EXPECT_EQ(matmul_precision(), precision);
      EXPECT_EQ(first(matmul(filled({3, 2}, kExactly), filled({2, 3}, 1))), 2 * kept);
      EXPECT_EQ(first(matmul(filled({2, 3, 2}, 1), filled({2, 2, 3}, kExactly))), 2 * kept);
      // Neither the bias nor the sum is rounded.
      EXPECT_EQ(first(linear(filled({3, 2}, kExactly), filled({3, 2}, 1), filled({3}, kExactly))),
                2 * kept + kExactly);
      const Tensor heads = filled({2, 2, 4, 4}, kExactly);
      EXPECT_EQ(first(attention(heads, heads, heads)), kept);
    }
    expect_error(ErrorKind::InvalidArgument, {"no precision"},
                 [] { set_matmul_precision(static_cast<Precision>(3)); });
  });
}

}  // namespace
}  // namespace tutti::test
