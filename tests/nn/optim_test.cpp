// Optimizers, schedules and clipping. The reference runs check their formulas too.
#include <cmath>

#include "tests/nn/support.h"
#include "tests/support/warnings.h"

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

TEST(Optimizer, AGroupWarnsOfDefaultsWherePyTorchWouldInherit) {
  using ::testing::HasSubstr;
  const auto add = [](auto& optimizer, const auto& options) {
    return warnings_of([&] { optimizer.add_param_group({variable(1)}, options); });
  };
  AdamW adam({variable(1)}, {.lr = 3e-5, .weight_decay = 0.1});
  EXPECT_THAT(add(adam, AdamOptions{.weight_decay = 0}),
              HasSubstr("lr is 0.001, where the optimizer was made with 3e-05"));
  EXPECT_EQ(adam.lr(1), 1e-3);
  EXPECT_THAT(add(adam, AdamOptions{.lr = 1}), HasSubstr("weight_decay is 0.01,"));
  EXPECT_EQ(add(adam, AdamOptions{.lr = 1, .weight_decay = 0.01}), "");
  EXPECT_EQ(add(adam, AdamOptions{.allow_defaults = true}), "");

  SGD sgd({variable(1)}, {.momentum = 0.9});
  sgd.set_lr(5);
  EXPECT_EQ(add(sgd, SgdOptions{.momentum = 0.5}), "");
  EXPECT_THAT(add(sgd, SgdOptions{.lr = 1}), HasSubstr("momentum is 0,"));
  EXPECT_EQ(add(sgd, SgdOptions{.allow_defaults = true}), "");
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

TEST(Scheduler, OneThatWasReplacedRefusesToStep) {
  SGD optimizer({variable(1)}, {.lr = 8});
  Scheduler first(optimizer, step_schedule(1, 0.5));
  Scheduler copy = first;
  first.step();
  copy.step();
  EXPECT_EQ(optimizer.lr(), 2);
  Scheduler second(optimizer, step_schedule(1, 0.25));
  expect_error(InvalidState, {"replaced"}, [&] { first.step(); });
  expect_error(InvalidState, {"replaced"}, [&] { copy.step(); });
  second.step();
  EXPECT_EQ(optimizer.lr(), 2);
  EXPECT_EQ(first.step_count(), 2);
  EXPECT_EQ(second.step_count(), 1);
  first = Scheduler(optimizer, step_schedule(1, 0.125));
  first.step();
  EXPECT_EQ(optimizer.lr(), 1);
}

TEST(Scheduler, ARefusedRateChangesNothing) {
  SGD optimizer({variable(1)}, {.lr = 8});
  optimizer.add_param_group({variable(1)}, {.lr = 3});
  Scheduler scheduler(optimizer, [](double lr, std::int64_t step) { return lr - 2.0 * step; });
  expect_error(InvalidArgument, {"rate -1"},
               [&] { Scheduler(optimizer, [](double, std::int64_t) { return -1.0; }); });
  scheduler.step();
  expect_error(InvalidArgument, {"rate -1 at step 2"}, [&] { scheduler.step(); });
  expect_error(InvalidArgument, {"rate -1 at step 1"},
               [&] { optimizer.add_param_group({variable(1)}, {.lr = 1}); });
  EXPECT_EQ(optimizer.lr(), 6);
  EXPECT_EQ(optimizer.group_count(), 2U);
  EXPECT_EQ(scheduler.step_count(), 1);
}

TEST(Scheduler, WritingItsStateSetsTheRate) {
  SGD optimizer({variable(1)}, {.lr = 8});
  const Scheduler scheduler(optimizer, step_schedule(1, 0.5));
  scheduler.state().front().write(integers({2}, {}));
  EXPECT_EQ(optimizer.lr(), 2);
}

TEST(Optimizer, ShardedRanksNeedTheSameOptionsAtEveryStep) {
  for (const Shard shard : {Shard::Optimizer, Shard::Full}) {
    on_ranks(3, [&](Communicator& world) {
      DistributedDataParallel model(mlp({4, 3}), world, {.shard = shard});
      const std::vector<Tensor> parameters = model.parameters();
      const bool is_odd = world.rank() == 2;
      const auto expect_refusal = [&](Optimizer&& optimizer, std::string_view difference) {
        const Snapshot before = snapshot(model, optimizer);
        model.zero_grad();
        sum(model(ones({4}))).backward();
        const Error error =
            expect_error(Mismatch, {"optimizer's options", difference}, [&] { optimizer.step(); });
        EXPECT_EQ(error.ranks(), std::vector{2});
        EXPECT_EQ(snapshot(model, optimizer), before);
      };
      expect_refusal(SGD(parameters, {.lr = is_odd ? 0.1 : 1}), "SGD(lr 0.1,");
      expect_refusal(Adam(parameters, {.beta2 = is_odd ? 0.5 : 0.9}), "beta2 0.5");
      const AdamOptions decay = {.weight_decay = 0.1};
      expect_refusal(is_odd ? Optimizer(Adam(parameters, decay)) : AdamW(parameters, decay),
                     "Adam(");
      expect_refusal(SGD(is_odd ? std::vector{parameters[0]} : parameters), "up to 0.weight");
      SGD swapped({parameters[is_odd ? 1 : 0]}, {.lr = 1});
      swapped.add_param_group({parameters[is_odd ? 0 : 1]}, {.lr = 2});
      expect_refusal(std::move(swapped), "from 0.weight on: SGD(lr 2,");

      SGD later(parameters, {.lr = 1});
      later.step();
      if (is_odd) later.set_lr(0.5);
      expect_refusal(std::move(later), "lr 0.5");
    });
  }
}

TEST(Clipping, ShardedRanksNeedTheSameLimit) {
  on_ranks(2, [](Communicator& world) {
    for (const Shard shard : {Shard::Optimizer, Shard::Full}) {
      DistributedDataParallel model(mlp({4, 3}), world, {.shard = shard});
      const std::vector<Tensor> parameters = model.parameters();
      sum(model(ones({4}))).backward();
      expect_error(Mismatch, {"max_norm 0.5", "max_norm 2"},
                   [&] { clip_grad_norm(parameters, world.is_main() ? 0.5F : 2); });
      EXPECT_THAT(parameters[0].whole_grad().to_vector(), ::testing::Each(1));
    }
  });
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
