// Optimizers, schedules and clipping on one rank. The reference runs check their formulas too.
#include <cmath>

#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;
using ::testing::DoubleEq;
using ::testing::ElementsAre;
using ::testing::Pointwise;

Tensor variable(float value) { return full({1}, value).set_requires_grad(); }

TEST(Optimizer, GroupsHaveTheirOwnOptionsAndSkipMissingGradients) {
  const Tensor plain = variable(1);
  const Tensor damped = variable(1);
  const Tensor unused = variable(1);
  SGD optimizer({plain}, {.lr = 0.5});
  optimizer.add_param_group({damped}, {.lr = 1, .momentum = 0.5, .dampening = 0.75});
  optimizer.add_param_group({unused}, {.lr = 1, .weight_decay = 0.5});
  for (int step = 0; step < 2; ++step) {
    optimizer.zero_grad();
    (plain * 2 + damped * 4).backward();
    optimizer.step();
  }
  EXPECT_EQ(plain.item(), 1 - 1 - 1);
  EXPECT_EQ(damped.item(), 1 - 4 - (2 + 1));
  EXPECT_EQ(unused.item(), 1);
}

TEST(Optimizer, OnlyAdamWDecaysByDefault) {
  const Tensor a = variable(100);
  const Tensor b = variable(100);
  (a * 3 + b * 3).backward();
  Adam({a}, {.lr = 1}).step();
  AdamW({b}, {.lr = 1}).step();
  EXPECT_FLOAT_EQ(a.item(), 99);
  EXPECT_FLOAT_EQ(b.item(), 98);
}

TEST(Optimizer, StateNeverBecomesSubnormal) {
  const auto model = mlp({1, 1});
  Adam optimizer(model->parameters(), {.beta1 = 0.6, .beta2 = 0.6});
  for (int step = 0; step < 220; ++step) {
    optimizer.zero_grad();
    ((*model)(ones({1})) * (step == 0 ? 1 : 0)).backward();
    optimizer.step();
    for (const StateEntry& entry : optimizer.state(*model)) {
      ASSERT_NE(std::fpclassify(entry.read().item()), FP_SUBNORMAL) << entry.name;
    }
  }
}

TEST(Optimizer, AdamScalesTinyGradientsToo) {
  const Tensor x = variable(0);
  (x * 1e-15F).backward();
  Adam({x}, {.lr = 1, .eps = 1e-20}).step();
  EXPECT_NEAR(x.item(), -1, 1e-4);
}

TEST(Optimizer, RefusesBadOptions) {
  const Tensor x = variable(1);
  expect_error(InvalidArgument, {"learning rate"}, [&] { SGD({x}, {.lr = -1}); });
  expect_error(InvalidArgument, {"Nesterov"}, [&] { SGD({x}, {.nesterov = true}); });
  expect_error(InvalidArgument, {"beta2", "below 1"}, [&] { Adam({x}, {.beta2 = 1}); });
  expect_error(InvalidArgument, {"twice"}, [&] { AdamW({x, x}); });
  expect_error(InvalidArgument, {"result of an operation"}, [&] { SGD({x * 2}); });
  expect_error(InvalidArgument, {"no parameter group 1"}, [&] { SGD({x}).lr(1); });
  expect_error(InvalidArgument, {"not the model's"}, [&] { SGD({x}).state(ReLU()); });
  expect_error(InvalidArgument, {"step_schedule"}, [] { step_schedule(0); });
}

TEST(Scheduler, WarmsUpAndHandsOver) {
  SGD optimizer({variable(1)}, {.lr = 8});
  optimizer.add_param_group({variable(1)}, {.lr = 80});
  Scheduler scheduler(optimizer, warmup_schedule(4, cosine_schedule(2, 2)));
  std::vector<double> rates;
  for (int step = 0; step < 7; ++step, scheduler.step()) rates.push_back(optimizer.lr());
  EXPECT_THAT(rates, Pointwise(DoubleEq(), {2, 4, 6, 8, 8, 5, 2}));
  EXPECT_DOUBLE_EQ(optimizer.lr(1), 41);
}

TEST(Clipping, ScalesOnlyWhatIsTooLong) {
  const std::vector parameters = {variable(0), variable(0), variable(0)};
  (parameters[0] * 3 + parameters[1] * 4).backward();
  EXPECT_EQ(clip_grad_norm(parameters, 10).item(), 5);
  EXPECT_EQ(parameters[0].grad().item(), 3);
  EXPECT_EQ(clip_grad_norm(parameters, 1).item(), 5);
  EXPECT_FLOAT_EQ(parameters[1].grad().item(), 0.8F);
  EXPECT_FALSE(parameters[2].grad().defined());
  EXPECT_THAT(clip_grad_norm({}, 1).to_vector(), ElementsAre(0));
}

}  // namespace
}  // namespace tutti::test
