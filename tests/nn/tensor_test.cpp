// The values that operations give, and what they refuse.
#include <cmath>
#include <limits>

#include "tests/nn/support.h"
#include "tests/support/warnings.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

Tensor two_by_three() { return tensor({1, 2, 3, 4, 5, 6}, {2, 3}); }

TEST(Tensor, TheCpuWarnsOnceThatItKeepsItsPrecision) {
  on_ranks(1, [](Communicator& /*world*/) {
    const auto product = [] { return bits(matmul(values({3, 4}, 1), values({4, 2}, 2))); };
    const auto exact = product();
    set_matmul_precision(Precision::BFloat16);
    const auto compare = [&] { EXPECT_EQ(product(), exact); };
    EXPECT_THAT(warnings_of(compare), ::testing::HasSubstr("no effect on the CPU"));
    EXPECT_THAT(warnings_of(compare), IsEmpty());
  });
}

TEST(Tensor, Broadcasts) {
  const Tensor x = two_by_three();
  EXPECT_THAT((x + tensor({10, 20, 30}, {3})).to_vector(), ElementsAre(11, 22, 33, 14, 25, 36));
  EXPECT_THAT((x * tensor({2, -1}, {2, 1})).to_vector(), ElementsAre(2, 4, 6, -4, -5, -6));
  EXPECT_THAT((tensor({8, 4}, {2, 1}) / tensor({1, 2}, {2})).to_vector(), ElementsAre(8, 4, 4, 2));
  EXPECT_THAT((1 - x / 2).to_vector(), ElementsAre(0.5, 0, -0.5, -1, -1.5, -2));
  EXPECT_THAT((60 / x - full({}, 10)).to_vector(), ElementsAre(50, 20, 10, 5, 2, 0));
  expect_error(InvalidArgument, {"[2, 3]", "[2]"}, [&] { x + ones({2}); });
  expect_error(InvalidArgument, {"int64", "to(DType::Float32)"}, [&] { x + x.to(DType::Int64); });
}

TEST(Tensor, ViewsShareElements) {
  const Tensor x = two_by_three();
  EXPECT_THAT(x.transpose(0, 1).to_vector(), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(x.transpose(0, 1).reshape({2, -1}).select(0, -1).to_vector(), ElementsAre(5, 3, 6));
  EXPECT_THAT(x.slice(1, -2, 3).to_vector(), ElementsAre(2, 3, 5, 6));
  EXPECT_THAT(x.select(1, 0).expand({2, 2}).to_vector(), ElementsAre(1, 4, 1, 4));
  x.select(1, 1).mul_(-1);
  x.reshape({6}).slice(0, 5, 6).fill_(9);
  EXPECT_THAT(x.to_vector(), ElementsAre(1, -2, 3, 4, -5, 9));

  const Tensor square = tensor({1, 2, 3, 4}, {2, 2});
  square.copy_(square.transpose(0, 1));
  EXPECT_THAT(square.to_vector(), ElementsAre(1, 3, 2, 4));
}

TEST(Tensor, RefusesBadShapes) {
  const Tensor x = two_by_three();
  expect_error(InvalidArgument, {"reshape", "[4, -1]"}, [&] { x.reshape({4, -1}); });
  expect_error(InvalidArgument, {"negative"}, [&] { x.reshape({-1, -1}); });
  expect_error(InvalidArgument, {"no dimension 2"}, [&] { x.transpose(0, 2); });
  expect_error(InvalidArgument, {"[1, 4)"}, [&] { x.slice(1, 1, 4); });
  expect_error(InvalidArgument, {"no position 2"}, [&] { x.select(0, 2); });
  expect_error(InvalidArgument, {"expanded"}, [&] { x.expand({2, 2, 3}).fill_(0); });
  expect_error(InvalidArgument, {"as 1 element"}, [&] { x.item(); });
  expect_error(InvalidArgument, {"2 values", "[3]"}, [] { tensor({1, 2}, {3}); });
  expect_error(InvalidArgument, {"too large"}, [] { empty({1LL << 40, 1LL << 40}); });
  expect_error(InvalidArgument, {"at most 8"}, [] { empty(Shape(9, 1)); });
  expect_error(InvalidArgument, {"undefined"}, [] { Tensor().numel(); });
  expect_error(InvalidArgument, {"inner lengths"}, [&] { matmul(x, x); });
  expect_error(InvalidArgument, {"cannot join"}, [&] { cat({x, ones({3, 3})}, 1); });
  expect_error(InvalidArgument, {"equal shapes"}, [&] { mse_loss(x, ones({3})); });
}

TEST(Tensor, ConvertsTypes) {
  const std::int64_t large = (std::int64_t{1} << 60) + 1;
  EXPECT_EQ(integers({large}, {}).to(DType::UInt64).item<std::int64_t>(), large);
  const Tensor x = tensor({1.5F, -2.75F, 0, 1.001F}, {4});
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(1, -2, 0, 1));
  EXPECT_THAT(x.to(DType::Bool).to_vector(), ElementsAre(1, 1, 0, 1));
  EXPECT_THAT(x.to(DType::BFloat16).to_vector(), ElementsAre(1.5, -2.75, 0, 1));
  EXPECT_THAT(x.to(DType::Float16).to_vector(), ElementsAre(1.5, -2.75, 0, 1 + 0x1p-10));
  EXPECT_THAT(full({2}, 200, DType::UInt8).to_vector(), ElementsAre(200, 200));
}

TEST(Tensor, BorrowsWithoutCopying) {
  std::vector<float> memory = {1, 2};
  borrow(memory, {2, 1}).add_(ones({1}), 3);
  EXPECT_THAT(memory, ElementsAre(4, 5));
}

TEST(Tensor, Reduces) {
  const Tensor x = tensor({1, 7, 3, 4, 2, 4}, {2, 3});
  EXPECT_EQ(sum(x).item(), 21);
  EXPECT_EQ(mean(x).item(), 3.5);
  EXPECT_EQ(max(x).item(), 7);
  EXPECT_EQ(min(x).item(), 1);
  EXPECT_THAT(sum(x, 0).to_vector(), ElementsAre(5, 9, 7));
  EXPECT_THAT(min(x, -1, true).shape(), ElementsAre(2, 1));
  EXPECT_THAT(argmax(x).to_vector<std::int64_t>(), ElementsAre(1, 0));
  EXPECT_THAT(argmax(x, 0).to_vector<std::int64_t>(), ElementsAre(1, 0, 1));
  EXPECT_TRUE(std::isnan(max(tensor({1, NAN, 2}, {3})).item()));
  // One running float32 sum would be off by 1%.
  EXPECT_NEAR(sum(full({1000003}, 0.1)).item(), 100000.3, 0.1);
  EXPECT_THAT(sum(ones({700, 2}), 0).to_vector(), ElementsAre(700, 700));
}

TEST(Tensor, Multiplies) {
  const Tensor x = two_by_three();
  const Tensor v = tensor({1, 0, -1}, {3});
  EXPECT_THAT(matmul(x, x.transpose(0, 1)).to_vector(), ElementsAre(14, 32, 32, 77));
  EXPECT_THAT(matmul(x, v).to_vector(), ElementsAre(-2, -2));
  EXPECT_THAT(matmul(v, v).shape(), IsEmpty());
  EXPECT_THAT(linear(v, x, tensor({1, 2}, {2})).to_vector(), ElementsAre(-1, 0));

  const Tensor a = values({2, 1, 3, 4}, 1);
  const Tensor b = values({5, 4, 2}, 2);
  EXPECT_TRUE(
      is_close(matmul(a, b), sum(a.reshape({2, 1, 3, 4, 1}) * b.reshape({5, 1, 4, 2}), -2)));
}

TEST(Tensor, JoinsAndLooksUp) {
  const Tensor x = two_by_three();
  EXPECT_THAT(cat({x, x.slice(1, 0, 1)}, 1).to_vector(), ElementsAre(1, 2, 3, 1, 4, 5, 6, 4));
  EXPECT_THAT(embedding(integers({1, 0}, {1, 2}), x).to_vector(), ElementsAre(4, 5, 6, 1, 2, 3));
  expect_error(InvalidArgument, {"index 2", "0 to 1"}, [&] { embedding(integers({2}, {1}), x); });
  expect_error(InvalidArgument, {"target class -1"},
               [&] { cross_entropy(x, integers({0, -1}, {2})); });
  expect_error(InvalidArgument, {"integer"}, [&] { cross_entropy(x, zeros({2})); });
}

TEST(Tensor, ComputesActivations) {
  const Tensor x = tensor({-1, 0.5F}, {2});
  EXPECT_TRUE(is_close(gelu(x), tensor({-0.15865525F, 0.34573123F}, {2})));
  EXPECT_TRUE(is_close(tanh(x), tensor({-0.76159416F, 0.46211716F}, {2})));
  EXPECT_TRUE(is_close(sigmoid(x), tensor({0.26894142F, 0.62245933F}, {2})));
  EXPECT_TRUE(is_close(softmax(x + 1000), tensor({0.18242552F, 0.81757448F}, {2})));
  EXPECT_TRUE(is_close(log_softmax(x + 1000), log(softmax(x))));
  EXPECT_FLOAT_EQ(cross_entropy(tensor({1000, -1000}, {2}), integers({1}, {})).item(), 2000);
  EXPECT_TRUE(std::isnan(relu(full({}, NAN)).item()));
  EXPECT_TRUE(std::isnan(cross_entropy(tensor({1, NAN}, {2}), integers({0}, {})).item()));
}

TEST(Tensor, TakesEmptyBatches) {
  const auto model = mlp({4, 3, 2});
  const Tensor logits = (*model)(empty({0, 2, 2}).reshape({0, -1}));
  EXPECT_THAT(argmax(softmax(logits)).shape(), ElementsAre(0));
  const Tensor loss = cross_entropy(logits, labels(0, 0, 2), Reduction::Sum);
  EXPECT_EQ(loss.item(), 0);
  loss.backward();
  for (const Tensor& parameter : model->parameters())
    EXPECT_EQ(sum(abs(parameter.grad())).item(), 0);
}

TEST(Tensor, IsRefusedByCollectivesWhenStrided) {
  on_ranks(2, [](Communicator& world) {
    const Tensor x = two_by_three() * static_cast<float>(world.rank() + 1);
    expect_error(InvalidArgument, {"strided", "contiguous()"},
                 [&] { world.all_reduce(x.transpose(0, 1).view()); });
    world.all_reduce(x.select(0, 1).view());
    EXPECT_THAT(x.select(0, 1).to_vector(), ElementsAre(12, 15, 18));
    EXPECT_EQ(x.select(0, 0).select(0, 0).item(), world.rank() + 1);
  });
}

}  // namespace
}  // namespace tutti::test
