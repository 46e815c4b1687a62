// The fused operations and the vector math, against their plain formulas.
#include <cmath>
#include <limits>

#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;
using ::testing::Each;
using ::testing::ElementsAre;
using Operands = std::vector<Tensor>;
using Formula = std::function<Tensor(const Operands&)>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// The result of `formula` on random operands, and then their gradients.
Operands outcome(const std::vector<Shape>& shapes, const Formula& formula, Device device = {}) {
  Operands operands;
  for (const Shape& shape : shapes) {
    operands.push_back(values(shape, operands.size()).to(device).set_requires_grad());
  }
  const Tensor result = formula(operands);
  result.backward(values(result.shape(), 9).to(device));
  Operands all = {result.detach()};
  for (const Tensor& operand : operands) all.push_back(operand.grad());
  return all;
}

void expect_alike(const std::vector<Shape>& shapes, const Formula& fused, const Formula& plain,
                  Device device = {}) {
  const Operands actual = outcome(shapes, fused, device);
  const Operands expected = outcome(shapes, plain);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(is_close(actual[i], expected[i], 2e-5F))
        << "tensor " << i << " of " << to_string(expected[0]);
  }
}

Tensor plain_softmax(const Tensor& x) {
  const Tensor powers = exp(x - max(x, -1, true).detach());
  return powers / sum(powers, -1, true);
}

Tensor plain_attention(const Operands& x, const Tensor& offsets) {
  const float scale = 1 / std::sqrt(static_cast<float>(x[0].size(-1)));
  return matmul(plain_softmax(matmul(x[0], x[1].transpose(-2, -1)) * scale + offsets), x[2]);
}

Tensor causal_offsets(std::int64_t queries, std::int64_t keys) {
  Tensor offsets = zeros({queries, keys});
  for (std::int64_t query = 0; query + 1 < std::min(queries + 1, keys); ++query) {
    offsets.select(0, query).slice(0, query + 1, keys).fill_(-kInfinity);
  }
  return offsets;
}

TEST(Fused, GradientsMatchFiniteDifferences) {
  const Tensor targets = integers({2, -100, 0}, {3});
  const GradientCase cases[] = {
      {"gelu_tanh", {{5}}, [](auto& x) { return gelu_tanh(x[0]); }},
      {"silu", {{5}}, [](auto& x) { return SiLU()(x[0]); }},
      {"erf", {{5}}, [](auto& x) { return erf(x[0]); }},
      {"sin", {{5}}, [](auto& x) { return sin(x[0]); }},
      {"cos", {{5}}, [](auto& x) { return cos(x[0]); }},
      {"clamp", {{9}}, [](auto& x) { return clamp(x[0], -0.985F, 0.985F); }},
      {"powers",
       {{5}},
       [](auto& x) { return pow(x[0], 1) + pow(x[0], 2) + pow(x[0], 3) + pow(x[0], 4); }},
      {"roots",
       {{5}},
       [](auto& x) { return pow(x[0], 0.5F) + pow(x[0], -0.5F) + pow(x[0], -1); },
       true},
      {"permute", {{2, 3, 4}}, [](auto& x) { return x[0].permute({2, 0, -2}); }},
      {"split",
       {{2, 5}},
       [](auto& x) {
         const Operands parts = x[0].split(2, 1);
         return parts[0] * parts[1] * parts[2];
       }},
      {"slices of a permutation",
       {{2, 3, 4}},
       [](auto& x) {
         const Tensor turned = x[0].permute({1, 2, 0});
         return turned.select(0, 0) * turned.select(0, 2) + sum(turned);
       }},
      {"transposed weights, twice",
       {{3, 3}, {3, 3}},
       [](auto& x) {
         return linear(linear(x[0], x[1].transpose(0, 1)), x[1].transpose(0, 1)) + x[1];
       }},
      {"a matrix and its transpose",
       {{3, 3}},
       [](auto& x) { return matmul(x[0], x[0].transpose(0, 1)) + matmul(x[0], x[0]); }},
      {"tied embedding",
       {{4, 3}},
       [](auto& x) { return linear(embedding(integers({1, 3, 1}, {3}), x[0]), x[0]); }},
      {"strided embedding",
       {{3, 4}},
       [](auto& x) { return embedding(integers({1, 3, 1}, {3}), x[0].transpose(0, 1)); }},
      {"layer_norm", {{2, 5}, {5}, {5}}, [](auto& x) { return layer_norm(x[0], x[1], x[2]); }},
      {"layer_norm alone",
       {{5, 2}},
       [](auto& x) { return layer_norm(x[0].transpose(0, 1), {}, {}); }},
      {"rms_norm",
       {{2, 5}, {5}},
       [](auto& x) {
         RMSNorm layer(5);
         layer.weight = x[1];
         return layer(x[0]);
       }},
      {"ignore_index",
       {{3, 4}},
       [&](auto& x) { return cross_entropy_ignoring(x[0], targets, -100, Reduction::Mean); }},
      {"linear_cross_entropy",
       {{3, 2}, {4, 2}},
       [&](auto& x) { return linear_cross_entropy(x[0], x[1], targets, Reduction::None, -100); }},
      {"attention",
       {{2, 3, 2}, {2, 4, 2}, {2, 4, 3}},
       [](auto& x) {
         return manual_seed(1),
                attention(x[0], x[1], x[2], {.causal = true, .dropout = 0.3F, .scale = 0.9F});
       }},
  };
  for (const GradientCase& op : cases) check_against_finite_differences(op);
}

TEST(Fused, AttentionMatchesItsFormulaInEveryLayout) {
  on_ranks(1, [](Communicator& world) {
    const Device device = device_of(world);
    struct Sizes {
      Shape leading;
      std::int64_t queries, keys, features, outputs;
    };
    for (const Sizes& sizes : {Sizes{{}, 1, 1, 1, 1},
                               {{3}, 5, 70, 7, 3},
                               {{2, 3}, 70, 33, 4, 4},
                               {{2, 1, 2}, 3, 4, 5, 1},
                               {{1, 2}, 131, 261, 3, 2}}) {
      const auto shape = [&](std::int64_t rows, std::int64_t columns) {
        Shape all = sizes.leading;
        all.insert(all.end(), {rows, columns});
        return all;
      };
      const std::vector shapes = {shape(sizes.queries, sizes.features),
                                  shape(sizes.keys, sizes.features),
                                  shape(sizes.keys, sizes.outputs)};
      const auto check = [&](const AttentionOptions& options, const Tensor& offsets) {
        expect_alike(
            shapes, [&](auto& x) { return attention(x[0], x[1], x[2], options); },
            [&](auto& x) { return plain_attention(x, offsets); }, device);
      };
      const Tensor causal = causal_offsets(sizes.queries, sizes.keys);
      const Tensor biases = values(shape(1, sizes.keys), 7);
      check({}, zeros({}));
      check({.causal = true}, causal);
      check({.mask = exp(causal).to(DType::Bool).to(device)}, causal);
      check({.causal = true, .mask = biases.to(device)}, causal + biases);
    }

    // One projection for all three, one key for all heads, and features that are not adjacent.
    const auto views = [](const Operands& x) {
      const Tensor parts = x[0].permute({2, 0, 3, 1, 4});
      return Operands{parts.select(0, 0), parts.select(0, 1).slice(1, 0, 1).expand({2, 3, 6, 6}),
                      parts.select(0, 2).transpose(2, 3)};
    };
    expect_alike(
        {{2, 6, 3, 3, 6}},
        [&](auto& x) {
          const Operands v = views(x);
          return attention(v[0], v[1], v[2]).transpose(2, 3);
        },
        [&](auto& x) { return plain_attention(views(x), zeros({})).transpose(2, 3); }, device);
  });
}

TEST(Fused, AttentionDropsItsShareOfDistinctWeights) {
  // With equal scores and these values, the result is the weights.
  constexpr std::int64_t kKeys = 100;
  Tensor identity = zeros({kKeys, kKeys});
  for (std::int64_t i = 0; i < kKeys; ++i) identity.select(0, i).select(0, i).fill_(1);
  const Tensor same = zeros({2, 2, kKeys, 1});
  const Tensor weights =
      attention(same, same, identity.expand({2, 2, kKeys, kKeys}), {.dropout = 0.25F});
  EXPECT_FLOAT_EQ(max(weights).item(), 1 / (0.75F * kKeys));
  EXPECT_NEAR(sum(weights).item() / (4 * kKeys), 1, 0.02);
  for (const int dim : {0, 1, 2})
    EXPECT_NE(bits(weights.select(dim, 0)), bits(weights.select(dim, 1)));
  EXPECT_NE(bits(weights.select(2, 0)), bits(weights.select(2, 32)));
}

TEST(Fused, AQueryThatSeesNoKeyGivesZeros) {
  const Tensor mask = tensor({0, 1}, {2, 1}).to(DType::Bool);
  const Operands all = outcome({{2, 3}, {4, 3}, {4, 2}}, [&](auto& x) {
    return attention(x[0], x[1], x[2], {.mask = mask});
  });
  EXPECT_THAT(all[0].select(0, 0).to_vector(), Each(0));
  EXPECT_THAT(all[1].select(0, 0).to_vector(), Each(0));
  for (const Tensor& each : all) EXPECT_GT(sum(abs(each)).item(), 0);

  const Operands none =
      outcome({{2, 3}, {0, 3}, {0, 2}}, [](auto& x) { return attention(x[0], x[1], x[2]); });
  EXPECT_THAT(none[0].to_vector(), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(none[1].to_vector(), Each(0));
}

TEST(Fused, NormsAndSoftmaxMatchTheirFormulas) {
  for (const std::int64_t length : {2, 33, 1111}) {
    const std::vector<Shape> shapes = {{2, 37, length + 1}, {length + 1}, {length + 1}};
    const auto scaled = [](const Tensor& x, float eps) {
      return x / sqrt(mean(x * x, -1, true) + eps);
    };
    expect_alike(
        shapes, [](auto& x) { return layer_norm(x[0], x[1], x[2], 0.01F); },
        [&](auto& x) { return scaled(x[0] - mean(x[0], -1, true), 0.01F) * x[1] + x[2]; });
    expect_alike(
        shapes, [](auto& x) { return rms_norm(x[0], x[1]) + x[2]; },
        [&](auto& x) { return scaled(x[0], 1e-6F) * x[1] + x[2]; });
    expect_alike(
        {shapes[0]}, [](auto& x) { return softmax(x[0] * 9); },
        [](auto& x) { return plain_softmax(x[0] * 9); });
    expect_alike(
        {shapes[0]}, [](auto& x) { return log_softmax(x[0] * 9); },
        [](auto& x) { return log(plain_softmax(x[0] * 9)); });
  }
  EXPECT_THAT(softmax(tensor({-kInfinity, 1e30F}, {2})).to_vector(), ElementsAre(0, 1));
  const Operands none =
      outcome({{0, 3}, {3}, {3}}, [](auto& x) { return layer_norm(x[0], x[1], x[2]); });
  EXPECT_THAT(none[2].to_vector(), ElementsAre(0, 0, 0));
}

TEST(Fused, IgnoredTargetsCountForNothing) {
  on_ranks(1, [](Communicator& world) {
    const Device device = device_of(world);
    const std::vector<Shape> shapes = {{1, 3, 5}, {700, 5}};
    const Tensor targets = integers({699, 4, -100}, {1, 3}).to(device);
    for (const Reduction reduction : {Reduction::Mean, Reduction::Sum}) {
      const Formula plain = [&](auto& x) {
        return cross_entropy(linear(x[0].slice(1, 0, 2), x[1]), integers({699, 4}, {1, 2}),
                             reduction);
      };
      expect_alike(
          shapes,
          [&](auto& x) {
            return cross_entropy_ignoring(linear(x[0], x[1]), targets, -100, reduction);
          },
          plain, device);
      expect_alike(
          shapes,
          [&](auto& x) { return linear_cross_entropy(x[0], x[1], targets, reduction, -100); },
          plain, device);
    }
    const Tensor padding = full({1, 3}, 4, DType::Int64, device);
    for (const Formula& loss :
         {Formula([&](auto& x) {
            return cross_entropy_ignoring(linear(x[0], x[1]), padding, 4, Reduction::Mean);
          }),
          Formula([&](auto& x) {
            return linear_cross_entropy(x[0], x[1], padding, Reduction::Mean, 4);
          })}) {
      const Operands all = outcome(shapes, loss, device);
      EXPECT_TRUE(std::isnan(all[0].item()));
      EXPECT_THAT(all[1].to_vector(), Each(0));
      EXPECT_THAT(all[2].to_vector(), Each(0));
    }
  });
}

TEST(Fused, LogitsAndNormInputsMayBeOverwrittenThroughTheirMemory) {
  const Tensor targets = integers({1, 0}, {2});
  const auto gradient = [&](bool early_view, bool overwrites) {
    const Tensor x = values({2, 3}, 1).set_requires_grad();
    const Tensor hidden = x * 2;
    View memory = early_view ? hidden.view() : View();
    const Tensor classes = targets.clone();
    const Tensor loss = cross_entropy(hidden, classes) + sum(exp(layer_norm(hidden, {}, {})));
    if (!early_view) memory = hidden.view();
    if (overwrites) std::ranges::fill(memory.as<float>(), 7);
    if (overwrites) classes.view().as<std::int64_t>()[0] = 2;
    loss.backward();
    return bits(x.grad());
  };
  for (const bool early_view : {false, true})
    EXPECT_EQ(gradient(early_view, true), gradient(false, false));
}

TEST(Fused, AHookOnASlicedTransposeGetsAContiguousGradient) {
  const Tensor turned = ones({2, 3}).set_requires_grad().transpose(0, 1);
  bool is_contiguous = false;
  turned.register_hook(
      [&](const Tensor& gradient) { return is_contiguous = gradient.is_contiguous(), Tensor(); });
  sum(turned.slice(0, 0, 1)).backward();
  EXPECT_TRUE(is_contiguous);
}

TEST(Fused, BadOperandsAreRefused) {
  const Tensor x = ones({2, 3});
  expect_error(InvalidArgument, {"[2, 3]", "[2, 4]"}, [&] { attention(x, ones({2, 4}), x); });
  expect_error(InvalidArgument, {"[..., keys, outputs]"}, [&] { attention(x, x, ones({3, 3})); });
  expect_error(InvalidArgument, {"mask", "here [2, 2], not [2, 3]"},
               [&] { attention(x, x, x, {.mask = x}); });
  expect_error(InvalidArgument, {"mask", "int64"},
               [&] { attention(x, x, x, {.mask = integers({1}, {})}); });
  expect_error(InvalidArgument, {"no gradient to its mask"},
               [&] { attention(x, x, x, {.mask = ones({}).set_requires_grad()}); });
  expect_error(InvalidArgument, {"dropout", "2"}, [&] { attention(x, x, x, {.dropout = 2}); });
  expect_error(InvalidArgument, {"weight", "[3]", "[2]"}, [&] { rms_norm(x, ones({2})); });
  expect_error(InvalidArgument, {"target class -1"}, [&] {
    cross_entropy_ignoring(x, integers({-1, -100}, {2}), -100, Reduction::Mean);
  });
  expect_error(InvalidArgument, {"[2, 5]", "[3]"},
               [&] { linear_cross_entropy(x, ones({5, 3}), labels(3, 0, 5)); });
  expect_error(InvalidArgument, {"each dimension", "[0, 0]"}, [&] { x.permute({0, 0}); });
  expect_error(InvalidArgument, {"split"}, [&] { x.split(0); });
  expect_error(InvalidArgument, {"clamp"}, [&] { clamp(x, 1, 0); });
}

}  // namespace
}  // namespace tutti::test
