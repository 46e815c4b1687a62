// Writes that go around a tensor's methods, between the forward and the backward pass.
#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;
using ::testing::Each;
using ::testing::ElementsAre;

void expect_overwritten(const Tensor& loss) {
  expect_error(InvalidState, {"changed in place", "collective"}, [&] { loss.backward(); });
}

struct Operation {
  const char* name;
  std::function<Tensor(const Tensor& a, const Tensor& b)> function;
  /// Which of a, b and the result y its backward reads: if both are trained, and if only a is.
  std::string reads;
  std::string reads_for_a;
};

/// Overwrites each of a, b and y in turn. That must be an error, or leave the gradient right.
void check_reads(const Operation& op, bool trains_b) {
  const auto gradient_after = [&](char target) {
    const Tensor a = values({2, 2}, 1, 0.5F, 2).set_requires_grad();
    const Tensor b = values({2, 2}, 2, 0.5F, 2).set_requires_grad(trains_b);
    const Tensor y = op.function(a, b);
    const Tensor& written = target == 'a' ? a : target == 'b' ? b : y;
    if (target != '-') values(written.shape(), 3, -2, -1).copy_to(written);
    y.backward(values(y.shape(), 4));
    return bits(b.grad().defined() ? cat({a.grad(), b.grad()}) : a.grad());
  };
  for (const char target : {'a', 'b', 'y'}) {
    SCOPED_TRACE(std::string(op.name) + ", overwriting " + target);
    if ((trains_b ? op.reads : op.reads_for_a).find(target) != std::string::npos) {
      expect_error(InvalidState, {"changed in place"}, [&] { gradient_after(target); });
    } else {
      EXPECT_EQ(gradient_after(target), gradient_after('-'));
    }
  }
}

TEST(Overwriting, IsAnErrorExactlyWhereBackwardReads) {
  const Tensor classes = integers({1, 0}, {2});
  const Operation operations[] = {
      {"add", [](auto& a, auto& b) { return a + b; }, "", ""},
      {"subtract", [](auto& a, auto& b) { return a - b; }, "", ""},
      {"multiply", [](auto& a, auto& b) { return a * b; }, "ab", "b"},
      {"divide", [](auto& a, auto& b) { return a / b; }, "ab", "b"},
      {"divide by", [](auto& a, auto& b) { return b / a; }, "ab", "ab"},
      {"matmul", [](auto& a, auto& b) { return matmul(a, b); }, "ab", "b"},
      {"linear", [](auto& a, auto& b) { return linear(b, a); }, "ab", "b"},
      {"cat", [](auto& a, auto& b) { return cat({a, b}); }, "", ""},
      {"mse_loss", [](auto& a, auto& b) { return mse_loss(a, b); }, "", ""},
      {"scalars", [](auto& a, auto&) { return (a * 2 + 1) / 3; }, "", ""},
      {"reciprocal", [](auto& a, auto&) { return 1 / a; }, "ay", "ay"},
      {"abs", [](auto& a, auto&) { return abs(a); }, "a", "a"},
      {"exp", [](auto& a, auto&) { return exp(a); }, "y", "y"},
      {"log", [](auto& a, auto&) { return log(a); }, "a", "a"},
      {"pow", [](auto& a, auto&) { return pow(a, 3); }, "a", "a"},
      {"sqrt", [](auto& a, auto&) { return sqrt(a); }, "y", "y"},
      {"relu", [](auto& a, auto&) { return relu(a); }, "y", "y"},
      {"gelu", [](auto& a, auto&) { return gelu(a); }, "a", "a"},
      {"tanh", [](auto& a, auto&) { return tanh(a); }, "y", "y"},
      {"sigmoid", [](auto& a, auto&) { return sigmoid(a); }, "y", "y"},
      {"softmax", [](auto& a, auto&) { return softmax(a); }, "y", "y"},
      {"log_softmax", [](auto& a, auto&) { return log_softmax(a); }, "y", "y"},
      {"max", [](auto& a, auto&) { return max(a); }, "ay", "ay"},
      {"min", [](auto& a, auto&) { return min(a); }, "", ""},
      {"mean", [](auto& a, auto&) { return mean(a); }, "", ""},
      {"dropout", [](auto& a, auto&) { return manual_seed(1), dropout(a, 0.3F); }, "", ""},
      {"embedding", [&](auto& a, auto&) { return embedding(classes, a); }, "", ""},
      {"cross_entropy", [&](auto& a, auto&) { return cross_entropy(a, classes); }, "", ""},
  };
  for (const Operation& op : operations) {
    for (const bool trains_b : {true, false}) check_reads(op, trains_b);
  }
  const Tensor looked_up = sum(embedding(classes, ones({2, 1}).set_requires_grad()));
  classes.view().as<std::int64_t>()[0] = 0;
  expect_overwritten(looked_up);
}

TEST(Overwriting, ByACollectiveIsNoticedBeforeAnyGradientChanges) {
  on_ranks(2, [](Communicator& world) {
    const Tensor p = full({1}, 3, DType::Float32, device_of(world)).set_requires_grad();
    for (const bool is_async : {false, true}) {
      const Tensor loss = sqrt(sum(p * p));
      is_async ? world.all_reduce_async(loss).wait() : world.all_reduce(loss);
      expect_overwritten(loss + sum(p));
      EXPECT_FALSE(p.grad().defined());
    }
  });
}

TEST(Overwriting, ByACollectiveIsNoticedThroughAnOlderPointer) {
  on_ranks(2, [](Communicator& world) {
    // The one element that changes is outside the sample.
    constexpr std::int64_t kSize = 5000;
    const Tensor p = ones({kSize}).set_requires_grad();
    std::vector<float> memory(kSize, 1);
    const Tensor borrowed = sum(p * borrow(memory, {kSize}));
    world.all_reduce({&memory[1], 1});
    expect_overwritten(borrowed);

    const Tensor x = ones({kSize});
    const View second = x.view().slice(1, 1);
    const Tensor viewed = sum(p * x);
    const float sent = 7;
    Work sending = world.send_async({&sent, 1}, 1 - world.rank());
    world.receive(second, 1 - world.rank());
    sending.wait();
    expect_overwritten(viewed);
  });
}

TEST(Overwriting, ByAPlainStoreIsNoticed) {
  const Tensor p = ones({300, 20}).set_requires_grad();
  const Tensor x = ones({300, 20});
  const Tensor loss = sum(p * x);
  x.view().as<float>()[1] = 2;
  expect_overwritten(loss);

  std::vector<float> batch(6000, 1);
  const Tensor first = sum(p * borrow(batch, {300, 20}));
  std::ranges::fill(batch, 2.0F);
  expect_overwritten(first);
}

TEST(Overwriting, OfAGradientThatAGraphUsesIsNoticed) {
  const Tensor p = ones({1}).set_requires_grad();
  const Tensor q = ones({1, 1}).set_requires_grad();
  const auto using_gradient = [&] {
    q.zero_grad();
    (q * 5).backward();
    return p * q.grad();
  };
  using_gradient().backward();
  EXPECT_EQ(p.grad().item(), 5);

  const Tensor added_to = using_gradient();
  expect_overwritten(added_to + q * 2);

  const Tensor replaced = using_gradient();
  q.zero_grad();
  matmul(q, ones({1, 1})).backward();
  expect_overwritten(replaced);

  const Tensor clipped = using_gradient();
  clip_grad_norm({q}, 1);
  expect_overwritten(clipped);
}

TEST(Overwriting, DuringThePassIsNoticed) {
  on_ranks(2, [](Communicator& world) {
    const Tensor y = exp(ones({1}).set_requires_grad());
    const Tensor loss = y * 2;
    loss.register_hook([&](const Tensor&) {
      world.all_reduce(y);
      return Tensor();
    });
    expect_overwritten(loss);
  });
}

TEST(Overwriting, WhatBackwardDoesNotReadOrWhatStaysTheSameIsFine) {
  on_ranks(2, [](Communicator& world) {
    const Tensor p = full({1}, 3).set_requires_grad();
    const Tensor inputs = full({2}, 5);
    const Tensor hidden = relu(p * inputs.slice(0, 0, 1));
    const Tensor loss = mean(hidden * hidden);
    const Tensor all = empty({2});
    world.all_gather(hidden, all);
    world.all_gather(hidden.view(), all);
    world.broadcast(p);
    world.all_reduce(hidden, Op::Max);
    world.all_reduce(inputs.slice(0, 1, 2).view());
    Work logging = world.all_reduce_async(loss);
    loss.backward();
    logging.wait();
    EXPECT_EQ(loss.item(), 450);
    EXPECT_EQ(p.grad().item(), 150);
    EXPECT_THAT(all.to_vector(), Each(15));
    EXPECT_THAT(inputs.to_vector(), ElementsAre(5, 10));
  });
}

TEST(Overwriting, IsAnErrorInACustomFunctionOnlyIfItReads) {
  on_ranks(2, [](Communicator& world) {
    const Tensor p = full({1}, 3).set_requires_grad();
    const auto square = [](const Tensor& x) {
      return custom_function(
          {x}, [&] { return x * x; }, [x](const Tensor& g) { return std::vector{g * x * 2}; });
    };
    const Tensor logged = square(p);
    world.all_reduce(logged);
    logged.backward();
    EXPECT_EQ(p.grad().item(), 6);

    const Tensor loss = square(p);
    world.all_reduce(p);
    expect_overwritten(loss);
    EXPECT_EQ(p.item(), 6);
  });
}

}  // namespace
}  // namespace tutti::test
