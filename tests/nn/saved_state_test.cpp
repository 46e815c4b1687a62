// What a checkpoint knows of tied tensors, optimizers and schedulers.
#include "tests/nn/support.h"
#include "tests/support/scratch.h"
#include "tests/support/warnings.h"

namespace tutti::test {
namespace {

using namespace nn;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// "0.weight" and "1.weight" are one tensor of [1, 2].
std::shared_ptr<Sequential> tied_model() {
  auto model = std::make_shared<Sequential>();
  const auto embedding = model->add<Embedding>(1, 2);
  model->add<Linear>(2, 1, false)->weight = embedding->weight;
  return model;
}

std::vector<float> weights_in(const Module& model) {
  return model.parameters().front().whole().to_vector();
}

TEST(TiedTensors, OneNameIsEnoughAndTwoMustAgree) {
  const Scratch scratch;
  const std::vector<float> first = {1, 2};
  const std::vector<float> second = {3, 4};
  const std::vector<double> wide = {1, 2};
  write_safetensors(scratch.path("first"), {{"0.weight", first, {1, 2}}});
  write_safetensors(scratch.path("second"), {{"1.weight", second, {1, 2}}});
  write_safetensors(scratch.path("equal"),
                    {{"0.weight", first, {1, 2}}, {"1.weight", wide, {1, 2}}});
  write_safetensors(scratch.path("differ"),
                    {{"0.weight", first, {1, 2}}, {"1.weight", second, {1, 2}}});
  write_safetensors(scratch.path("none"), {});
  on_ranks(2, [&](Communicator& world) {
    for (const Shard shard : {Shard::None, Shard::Full}) {
      DistributedDataParallel model(tied_model(), world, {.shard = shard});
      for (const auto& [name, expected] :
           {std::pair("first", first), {"second", second}, {"equal", first}}) {
        EXPECT_EQ(warnings_of([&, name = name] { load_weights(world, model, scratch.path(name)); }),
                  "");
        EXPECT_EQ(weights_in(model), expected) << name;
      }
      expect_error(ErrorKind::Mismatch, {"tied", "0.weight and 1.weight"}, [&] {
        load_weights(world, model, scratch.path("differ"),
                     {.allow_missing = true, .allow_extra = true});
      });
      expect_error(ErrorKind::Mismatch, {"missing: 0.weight, 1.weight"},
                   [&] { load_weights(world, model, scratch.path("none")); });
      EXPECT_EQ(weights_in(model), first);
    }
  });
}

TEST(TiedTensors, CanBeStoredOnceAlsoAcrossAddedObjects) {
  const Scratch scratch;
  on_ranks(2, [&](Communicator& world) {
    const auto model = tied_model();
    save_weights(world, *model, scratch.path("twice"));
    const SafetensorsFile twice(scratch.path("twice"));
    EXPECT_EQ(twice.tensors().size(), 2U);
    EXPECT_EQ(twice.metadata(), (Metadata{{"format", "pt"}}));

    const Tensor alias = model->parameters().front().detach();
    const Tensor equal = alias.clone();
    Checkpoint checkpoint(world);
    checkpoint.add("", *model);
    checkpoint.add("alias", alias);
    checkpoint.add("equal", equal);
    checkpoint.save(scratch.path("once"), {.store_tied_once = true});
    const SafetensorsFile once(scratch.path("once"));
    EXPECT_EQ(once.tensors().size(), 2U);
    EXPECT_EQ(once.read<float>("0.weight"), once.read<float>("equal"));
    alias.fill_(0);
    checkpoint.load(scratch.path("once"));
    EXPECT_EQ(weights_in(*model), equal.to_vector());
  });
}

TEST(SavedOptimizer, OtherOptionsKindsAndGroupsAreNeverSilent) {
  const Scratch scratch;
  const std::string path = scratch.path("a");
  on_ranks(1, [&](Communicator& world) {
    const auto model = mlp({1, 1});
    const std::vector<Tensor> parameters = model->parameters();
    const auto load = [&](Optimizer&& optimizer) {
      return warnings_of([&] { make_checkpoint(world, *model, optimizer).load(path); });
    };
    AdamW saved(parameters, {.lr = 0.1, .weight_decay = 0.5});
    make_checkpoint(world, *model, saved).save(path);
    EXPECT_EQ(load(AdamW(parameters, {.weight_decay = 0.5})), "") << "the rate is state";
    EXPECT_THAT(load(AdamW(parameters, {.beta1 = 0.8})),
                AllOf(HasSubstr("0/weight_decay (0.5 in the file, 0.01 here)"),
                      HasSubstr("0/beta1 (0.9 in the file, 0.8 here)")));
    EXPECT_THAT(load(Adam(parameters, {.weight_decay = 0.5})),
                HasSubstr("kind (AdamW in the file, Adam here)"));
    SGD plain(parameters);
    expect_error(ErrorKind::Mismatch, {"AdamW in the file, SGD here"},
                 [&] { make_checkpoint(world, *model, plain).load(path); });

    const auto in_groups = [&](std::size_t first) {
      SGD optimizer({parameters[first]}, {.lr = 1});
      optimizer.add_param_group({parameters[1 - first]}, {.lr = 2});
      return optimizer;
    };
    SGD grouped = in_groups(0);
    make_checkpoint(world, *model, grouped).save(path);
    EXPECT_EQ(load(in_groups(0)), "");
    EXPECT_THAT(load(in_groups(1)), HasSubstr("optimizer/0.weight/group (0 in the file, 1 here)"));
  });
}

TEST(SavedOptimizer, TheProgramsOptionsStayInForce) {
  const Scratch scratch;
  on_ranks(2, [&](Communicator& world) {
    const auto model = mlp({1, 1});
    const auto checkpoint_of = [&](const SGD& optimizer) {
      Checkpoint checkpoint(world);
      checkpoint.add_entries("second", [&] { return checkpoint_entries(optimizer, *model); });
      return checkpoint;
    };
    checkpoint_of(SGD(model->parameters(), {.lr = 1})).save(scratch.path("a"));
    SGD optimizer(model->parameters(), {.weight_decay = 0.5});
    const std::string warning =
        warnings_of([&] { checkpoint_of(optimizer).load(scratch.path("a")); });
    EXPECT_EQ(warning.find("second/param_groups/0/weight_decay") != warning.npos, world.is_main());
    const float before = weights_in(*model).front();
    sum((*model)(zeros({1}))).backward();
    optimizer.step();
    EXPECT_THAT(weights_in(*model), ElementsAre(before / 2));
  });
}

TEST(SavedScheduler, SetsItsRateOnceAllIsLoaded) {
  const Scratch scratch;
  on_ranks(2, [&](Communicator& world) {
    double factor = 1;
    SGD optimizer(mlp({1, 1})->parameters(), {.lr = 8});
    Scheduler scheduler(optimizer,
                        [&](double lr, std::int64_t step) { return factor * lr / (1 << step); });
    Checkpoint checkpoint(world);
    checkpoint.add("scheduler", scheduler);
    checkpoint.add("factor", factor);
    factor = 3;
    scheduler.step();
    checkpoint.save(scratch.path("a"));
    factor = 1;
    scheduler.set_base_lr(100);
    scheduler.step();
    checkpoint.load(scratch.path("a"));
    EXPECT_EQ(optimizer.lr(), 12);
  });
}

TEST(SavedScheduler, YieldsToTheOptimizersOwnRateInEitherOrder) {
  const Scratch scratch;
  on_ranks(1, [&](Communicator& world) {
    const auto model = mlp({1, 1});
    SGD optimizer(model->parameters(), {.lr = 8});
    Scheduler scheduler(optimizer, step_schedule(1, 0.5));
    Checkpoint alone(world);
    alone.add("scheduler", scheduler);
    alone.save(scratch.path("start"));
    Checkpoint last = make_checkpoint(world, *model, optimizer);
    last.add("scheduler", scheduler);
    Checkpoint first(world);
    first.add("scheduler", scheduler);
    first.add_entries("optimizer", [&] { return checkpoint_entries(optimizer, *model); });
    for (const Checkpoint* both : {&first, &last}) {
      optimizer.set_lr(0.3);
      both->save(scratch.path("a"));
      scheduler.step();
      both->load(scratch.path("a"));
      EXPECT_EQ(optimizer.lr(), 0.3);
      alone.load(scratch.path("start"));
      EXPECT_EQ(optimizer.lr(), 8);
    }
  });
}

}  // namespace
}  // namespace tutti::test
