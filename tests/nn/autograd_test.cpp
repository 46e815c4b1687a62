// Every derivative against finite differences, and the rules of the backward pass.
#include "tests/nn/support.h"
#include "tests/support/warnings.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;
using ::testing::ElementsAre;

TEST(Autograd, ElementwiseOperationsMatchFiniteDifferences) {
  const GradientCase cases[] = {
      {"add", {{2, 3}, {3}}, [](auto& x) { return x[0] + x[1]; }},
      {"subtract", {{2, 1}, {4, 1, 3}}, [](auto& x) { return x[0] - x[1]; }},
      {"multiply", {{2, 3}, {}}, [](auto& x) { return x[0] * x[1]; }},
      {"divide", {{2, 1}, {1, 3}}, [](auto& x) { return x[0] / x[1]; }},
      {"scalars", {{5}}, [](auto& x) { return (2 - x[0] * 3) / 4 + 1; }},
      {"reciprocal", {{5}}, [](auto& x) { return 2 / x[0]; }},
      {"one input twice", {{5}}, [](auto& x) { return x[0] * x[0] + x[0]; }},
      {"abs", {{5}}, [](auto& x) { return abs(x[0]); }},
      {"exp", {{5}}, [](auto& x) { return exp(x[0]); }},
      {"log", {{5}}, [](auto& x) { return log(x[0]); }, true},
      {"sqrt", {{5}}, [](auto& x) { return sqrt(x[0]); }, true},
      {"pow", {{5}}, [](auto& x) { return pow(x[0], 2.5F); }, true},
      {"relu", {{5}}, [](auto& x) { return relu(x[0]); }},
      {"gelu", {{5}}, [](auto& x) { return gelu(x[0]); }},
      {"tanh", {{5}}, [](auto& x) { return tanh(x[0]); }},
      {"sigmoid", {{5}}, [](auto& x) { return sigmoid(x[0]); }},
      {"dropout", {{20}}, [](auto& x) { return manual_seed(1), dropout(x[0], 0.4F); }},
  };
  for (const GradientCase& op : cases) check_against_finite_differences(op);
}

TEST(Autograd, ShapesAndReductionsMatchFiniteDifferences) {
  const GradientCase cases[] = {
      {"clone", {{2, 3}}, [](auto& x) { return x[0].clone(); }},
      {"transpose", {{2, 3, 4}}, [](auto& x) { return x[0].transpose(0, 2).contiguous(); }},
      {"reshape", {{2, 3}}, [](auto& x) { return x[0].transpose(0, 1).reshape({-1}); }},
      {"slice", {{3, 4}}, [](auto& x) { return x[0].slice(1, 1, 3); }},
      {"select", {{3, 4}}, [](auto& x) { return x[0].select(1, 2); }},
      {"expand", {{3, 1}}, [](auto& x) { return x[0].expand({2, 3, 4}); }},
      {"cat", {{2, 3}, {2, 1}}, [](auto& x) { return cat({x[0], x[1], x[0]}, 1); }},
      {"sum", {{2, 3}}, [](auto& x) { return sum(x[0]); }},
      {"sum along", {{2, 3, 2}}, [](auto& x) { return sum(x[0], 1); }},
      {"mean", {{2, 3}}, [](auto& x) { return mean(x[0]); }},
      {"mean along", {{2, 3}}, [](auto& x) { return mean(x[0], -1, true); }},
      {"max", {{2, 3}}, [](auto& x) { return max(x[0]); }},
      {"max along", {{2, 3}}, [](auto& x) { return max(x[0], 0); }},
      {"min", {{2, 3}}, [](auto& x) { return min(x[0]); }},
      {"min along", {{2, 3}}, [](auto& x) { return min(x[0], 1); }},
      {"softmax", {{3, 4}}, [](auto& x) { return softmax(x[0], 0); }},
      {"log_softmax", {{3, 4}}, [](auto& x) { return log_softmax(x[0]); }},
  };
  for (const GradientCase& op : cases) check_against_finite_differences(op);
}

TEST(Autograd, ProductsLossesAndLayersMatchFiniteDifferences) {
  const Tensor classes = integers({2, 0, 3, 2}, {2, 2});
  const GradientCase cases[] = {
      {"matmul", {{2, 3}, {3, 4}}, [](auto& x) { return matmul(x[0], x[1]); }},
      {"matmul with itself", {{3, 3}}, [](auto& x) { return matmul(x[0], x[0]); }},
      {"matmul of vectors", {{3}, {3}}, [](auto& x) { return matmul(x[0], x[1]); }},
      {"matmul of rows", {{2, 2, 3}, {3, 2}}, [](auto& x) { return matmul(x[0], x[1]); }},
      {"matmul of batches", {{2, 1, 2, 3}, {2, 3, 2}}, [](auto& x) { return matmul(x[0], x[1]); }},
      {"linear", {{2, 2, 3}, {4, 3}, {4}}, [](auto& x) { return linear(x[0], x[1], x[2]); }},
      {"linear twice", {{2, 3}, {3, 3}}, [](auto& x) { return linear(linear(x[0], x[1]), x[1]); }},
      {"embedding", {{5, 3}}, [&](auto& x) { return embedding(classes, x[0]); }},
      {"cross_entropy", {{2, 2, 4}}, [&](auto& x) { return cross_entropy(x[0], classes); }},
      {"cross_entropy of each",
       {{2, 2, 4}},
       [&](auto& x) { return cross_entropy(x[0], classes, Reduction::None); }},
      {"mse_loss", {{2, 3}, {2, 3}}, [](auto& x) { return mse_loss(x[0], x[1]); }},
      {"LayerNorm", {{2, 5}, {5}, {5}}, [](auto& x) { return through(LayerNorm(5), x); }},
      {"BatchNorm1d", {{4, 2, 2}, {2}, {2}}, [](auto& x) { return through(BatchNorm1d(2), x); }},
  };
  for (const GradientCase& op : cases) check_against_finite_differences(op);
}

Tensor variable(float a, float b) { return tensor({a, b}, {2}).set_requires_grad(); }

TEST(Autograd, AccumulatesUntilCleared) {
  const Tensor w = tensor({1, 2}, {1, 2}).set_requires_grad();
  EXPECT_FALSE(w.grad().defined());
  for (int pass = 0; pass < 2; ++pass) linear(tensor({3, 4}, {1, 2}), w).backward();
  EXPECT_THAT(w.grad().to_vector(), ElementsAre(6, 8));
  w.zero_grad();
  EXPECT_FALSE(w.grad().defined());
  linear(tensor({5, 6}, {1, 2}), w).backward();
  EXPECT_THAT(w.grad().to_vector(), ElementsAre(5, 6));
}

TEST(Autograd, HooksSeeTheCompleteGradientAndMayReplaceIt) {
  const Tensor x = variable(1, 2);
  std::vector<float> seen;
  const int key = x.register_hook([&](const Tensor& gradient) {
    seen = gradient.to_vector();
    return Tensor();
  });
  const Tensor y = x * 3;
  y.register_hook([](const Tensor& gradient) { return gradient * 10; });
  sum(y + x).backward();
  EXPECT_THAT(seen, ElementsAre(31, 31));
  x.remove_hook(key);
  sum(x).backward();
  EXPECT_THAT(seen, ElementsAre(31, 31));
  EXPECT_THAT(x.grad().to_vector(), ElementsAre(32, 32));
}

TEST(Autograd, RunsCustomFunctions) {
  const Tensor x = variable(1, 2);
  const Tensor ignored = variable(3, 4);
  const auto reversed = [&](Backward backward) {
    return sum(custom_function({x, ignored}, [&] { return x * 1; }, std::move(backward)));
  };
  expect_error(InvalidArgument, {"1 gradients for 2 inputs"},
               [&] { reversed([](auto& g) { return std::vector<Tensor>{g}; }).backward(); });
  expect_error(InvalidArgument, {"float32[2]", "float32[]"}, [&] {
    reversed([](auto& g) { return std::vector<Tensor>{sum(g), g}; }).backward();
  });
  reversed([](auto& g) { return std::vector<Tensor>{-g, Tensor()}; }).backward();
  EXPECT_THAT(x.grad().to_vector(), ElementsAre(-1, -1));
  EXPECT_FALSE(ignored.grad().defined());
}

TEST(Autograd, RefusesWhatWouldGiveWrongGradients) {
  const Tensor x = variable(1, 2);
  expect_error(InvalidState, {"NoGrad"}, [&] { x.fill_(0); });
  expect_error(InvalidState, {"detach()"}, [&] { zeros({2}).copy_(x); });
  expect_error(InvalidArgument, {"scalar"}, [&] { (x * 2).backward(); });
  expect_error(InvalidState, {"NoGrad"}, [&] {
    const NoGrad no_grad;
    sum(x).backward();
  });

  const Tensor loss = sum(x * x);
  const Tensor stale = sum(x * x);
  loss.backward();
  expect_error(InvalidState, {"already run"}, [&] { loss.backward(); });
  SGD({x}).step();
  expect_error(InvalidState, {"changed in place"}, [&] { stale.backward(); });
  EXPECT_THAT(x.grad().to_vector(), ElementsAre(2, 4));
}

TEST(Autograd, WhatIsFrozenWhenItIsUsedGetsNoGradient) {
  const std::function<Tensor(const Tensor&, const Tensor&)> uses[] = {
      [](auto& x, auto& w) { return x * w; }, [](auto& x, auto& w) { return matmul(x, w); },
      [](auto& x, auto& w) { return linear(x, w); },
      [](auto& x, auto& w) { return cat({x * 3, w}); },
      [](auto& x, auto& w) {
        return custom_function(
            {x, w}, [&] { return x; }, [](auto& g) { return std::vector<Tensor>{g * 3, g}; });
      }};
  for (const auto& use : uses) {
    const Tensor x = full({1, 1}, 2).set_requires_grad();
    const Tensor w = full({1, 1}, 3);
    const Tensor frozen = sum(use(x, w));
    const Tensor again = sum(use(x, w));
    w.set_requires_grad();
    frozen.backward();
    EXPECT_EQ(x.grad().item(), 3);
    EXPECT_FALSE(w.grad().defined());
    (again + linear(full({1, 1}, 5), w)).backward();
    EXPECT_EQ(w.grad().item(), 5);

    // As in PyTorch, freezing it before the pass is in time too.
    const Tensor late = sum(use(x, w));
    w.set_requires_grad(false);
    late.backward();
    EXPECT_EQ(w.grad().item(), 5);
  }
}

TEST(Autograd, CastsPassGradientsAtTheirPrecision) {
  // A third, rounded to each type.
  for (const auto& [type, third] : {std::pair(DType::Float64, 1.0F / 3),
                                    {DType::Float16, 0x1.554p-2F},
                                    {DType::BFloat16, 0x1.56p-2F}}) {
    const Tensor x = variable(1, 2);
    const Tensor cast = cat({x.to(type).slice(0, 1, 2), zeros({1}, type)}).reshape({2, 1});
    sum(cast.to(DType::Float32) / 3).backward();
    EXPECT_THAT(x.grad().to_vector(), ElementsAre(0, third));
    x.zero_grad();
    x.to(type).backward(full({2}, 4, type));
    EXPECT_THAT(x.grad().to_vector(), ElementsAre(4, 4));
  }
  EXPECT_FALSE(variable(1, 2).to(DType::Int32).to(DType::Float32).requires_grad());
}

TEST(Autograd, TheResultOfACastStillServesAsPlainData) {
  on_ranks(1, [](Communicator&) {
    const Tensor x = variable(1, 2);
    const auto rounded = [&] { return x.to(DType::BFloat16).to(DType::Float32); };
    const Tensor copy = zeros({2}, DType::Float64);
    EXPECT_THAT(warnings_of([&] { copy.copy_(x.to(DType::Float64)); }),
                ::testing::HasSubstr("passes no gradient"));
    EXPECT_THAT(copy.to_vector(), ElementsAre(1, 2));
    expect_error(InvalidState, {"detach()"}, [&] { copy.copy_(rounded() + x); });

    const Tensor doubled = rounded().mul_(2);
    EXPECT_THAT(doubled.to_vector(), ElementsAre(2, 4));
    expect_error(InvalidState, {"changed in place"}, [&] { sum(doubled).backward(); });

    const Tensor leaf = rounded();
    EXPECT_THAT(warnings_of([&] { leaf.set_requires_grad(); }), ::testing::HasSubstr("a leaf"));
    sum(leaf).backward();
    EXPECT_THAT(leaf.grad().to_vector(), ElementsAre(1, 1));
    EXPECT_FALSE(x.grad().defined());
  });
}

TEST(Autograd, RunsAndFreesLongChainsWithoutRecursion) {
  const Tensor x = variable(1, 2);
  for (const bool runs : {true, false}) {
    Tensor y = x;
    for (int link = 0; link < 100000; ++link) y = y + 1;
    if (runs) sum(y).backward();
  }
  EXPECT_THAT(x.grad().to_vector(), ElementsAre(1, 1));
}

}  // namespace
}  // namespace tutti::test
