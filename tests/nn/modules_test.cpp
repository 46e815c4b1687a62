// Modules, layers and seeding.
#include <set>

#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;
using ::testing::ElementsAre;

template <class Named>
std::vector<std::string> names_of(const std::vector<Named>& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const Named& item : items) names.push_back(item.name);
  return names;
}

TEST(Module, NamesItsPartsAsPyTorchDoes) {
  Sequential model;
  const auto embedding = model.add<Embedding>(5, 3);
  model.add<Sequential>()->add<BatchNorm1d>(3);
  model.add<Linear>(3, 5, false)->weight = embedding->weight;
  EXPECT_THAT(names_of(model.named_parameters()),
              ElementsAre("0.weight", "1.0.weight", "1.0.bias"));
  EXPECT_THAT(names_of(model.state()),
              ElementsAre("0.weight", "1.0.weight", "1.0.bias", "1.0.running_mean",
                          "1.0.running_var", "1.0.num_batches_tracked", "2.weight"));
  EXPECT_EQ(model.named_buffers().size(), 3);
  expect_error(InvalidArgument, {"0.weight", "[5, 3]"}, [&] { model.state()[0].write(ones({3})); });
}

TEST(Module, RefusesAmbiguousParts) {
  struct Custom : Module {
    using Module::register_parameter;
  } module;
  module.register_parameter("scale", ones({1}));
  expect_error(InvalidArgument, {"already"},
               [&] { module.register_parameter("scale", ones({1})); });
  expect_error(InvalidArgument, {"dots"}, [&] { module.register_parameter("a.b", ones({1})); });
  expect_error(InvalidState, {"forward"}, [&] { module(ones({1})); });
  const auto list = std::make_shared<Sequential>();
  expect_error(InvalidArgument, {"itself"}, [&] { list->append(list); });
}

// The expected values are those of PyTorch 2.13 after torch.manual_seed(42).
TEST(Layers, StartWithPyTorchsValues) {
  manual_seed(42);
  const Linear first(3, 2);
  const Embedding embedding(7, 3);
  const Linear second(5, 1);
  EXPECT_THAT(second.bias.to_vector(), ElementsAre(-0.442700505F));
  EXPECT_THAT(first.weight.to_vector(), ElementsAre(0.441406518F, 0.479205281F, -0.135257274F,
                                                    0.53036046F, -0.126499504F, 0.116503909F));
  EXPECT_THAT(first.bias.to_vector(), ElementsAre(-0.281085879F, 0.339067787F));
  EXPECT_TRUE(is_close(embedding.weight.select(1, 0),
                       tensor({1.78778934F, -0.934163153F, -2.31692266F, -0.871236145F, 0.31888032F,
                               0.330898434F, -0.879785836F},
                              {7})));
}

TEST(Layers, LayerNormStillTakesParametersThatBroadcast) {
  const Tensor x = values({2, 3}, 1);
  const Tensor weight = values({3}, 2);
  EXPECT_TRUE(is_close(through(LayerNorm(3), {x, weight.reshape({1, 3}), full({}, 2)}),
                       layer_norm(x, weight, full({3}, 2))));
}

TEST(Layers, DropoutScalesWhatItKeepsAndRestsInEvaluation) {
  Dropout layer(0.25F);
  const Tensor x = full({40000}, 3);
  const Tensor y = layer(x);
  const std::vector<float> elements = y.to_vector();
  EXPECT_THAT(std::set(elements.begin(), elements.end()), ElementsAre(0, 4));
  EXPECT_NEAR(mean(y).item(), 3, 0.04);
  EXPECT_NE(bits(layer(x)), bits(y));
  EXPECT_EQ(sum(dropout(x, 1)).item(), 0);
  layer.eval();
  EXPECT_TRUE(layer(x).is(x));
  expect_error(InvalidArgument, {"1.5"}, [] { Dropout(1.5F); });
}

TEST(Layers, BatchNormTracksStatisticsAndUsesThemInEvaluation) {
  BatchNorm1d layer(1, {.eps = 0, .momentum = 0.5F});
  EXPECT_THAT(layer(tensor({1, 5}, {2, 1})).to_vector(), ElementsAre(-1, 1));
  EXPECT_EQ(layer.running_mean.item(), 1.5);
  EXPECT_EQ(layer.running_var.item(), 4.5);
  expect_error(InvalidArgument, {"one value"}, [&] { layer(ones({1, 1})); });
  layer.eval();
  EXPECT_FLOAT_EQ(layer(full({1, 1}, 4.5)).item(), 1.41421356F);
  EXPECT_EQ(layer.num_batches_tracked.item<std::int64_t>(), 1);
}

TEST(Layers, BatchNormOfSequencesHasItsFeaturesLastInMemory) {
  BatchNorm1d layer(2, {.eps = 0});
  const Tensor result = layer(tensor({1, 3, 8, 4}, {1, 2, 2})).detach().transpose(1, 2);
  EXPECT_THAT(result.view().as<float>(), ElementsAre(-1, 1, 1, -1));
}

TEST(Layers, SynchronisedBatchNormMatchesOneRankWithAllRows) {
  on_ranks(3, [](Communicator& world) {
    const auto make = [&](const BatchNormOptions& options) {
      const auto model = mlp({4, 5});
      model->add<BatchNorm1d>(5, options);
      model->add<Tanh>();
      model->to(device_of(world));
      return model;
    };
    const Tensor x = values({7, 4}, 1).to(device_of(world));
    const Tensor y = values({7, 5}, 2).to(device_of(world));
    const auto alone = make({});
    (mse_loss((*alone)(x), y, Reduction::Sum) / 3).backward();

    const std::int64_t bounds[] = {0, 1, 1, 7};
    const auto own = [&](const Tensor& all) {
      return all.slice(0, bounds[world.rank()], bounds[world.rank() + 1]);
    };
    for (const Shard shard : {Shard::None, Shard::Optimizer, Shard::Full}) {
      DistributedDataParallel model(make({.sync = world}), world,
                                    {.shard = shard, .bucket_bytes = 1});
      mse_loss(model(own(x)), own(y), Reduction::Sum).backward();
      for (const int index : {0, 2, 3}) {
        EXPECT_TRUE(
            is_close(model.parameters()[index].whole_grad(), alone->parameters()[index].grad()));
      }
      for (const int index : {0, 1, 2}) {
        EXPECT_TRUE(
            is_close(model.named_buffers()[index].tensor, alone->named_buffers()[index].tensor));
      }
    }
  });
}

TEST(Random, GivesOneSharedStreamAndOnePerRank) {
  on_ranks(3, [](Communicator& world) {
    manual_seed(world, 7);
    const auto distinct = [&](std::uint64_t draw) {
      const std::vector<std::string> all = world.all_gather_strings(std::to_string(draw));
      return std::set(all.begin(), all.end()).size();
    };
    EXPECT_EQ(distinct(shared_generator()()), 1);
    EXPECT_EQ(distinct(rank_random()), 3);
    const Error error = expect_error(Mismatch, {"seed", "rank 1", "8"},
                                     [&] { manual_seed(world, world.rank() == 1 ? 8 : 7); });
    EXPECT_THAT(error.ranks(), ElementsAre(1));
  });
}

TEST(Random, GivesEachRankItsOwnNoise) {
  on_ranks(2, [](Communicator& world) {
    const auto draw = [] { return cat({rank_normal({4000}, 1, 2), rank_uniform({4000}, 2, 3)}); };
    manual_seed(world, 7);
    const std::mt19937 shared = shared_generator();
    const Tensor noise = draw();
    EXPECT_EQ(shared_generator(), shared);
    EXPECT_NE(bits(draw()), bits(noise));
    manual_seed(world, 7);
    EXPECT_EQ(bits(draw()), bits(noise));

    const Tensor bell = noise.slice(0, 0, 4000);
    EXPECT_NEAR(mean(bell).item(), 1, 0.15);
    EXPECT_NEAR(mean(pow(bell - 1, 2)).item(), 4, 0.4);
    EXPECT_NEAR(min(noise.slice(0, 4000, 8000)).item(), 2, 0.01);
    EXPECT_NEAR(max(noise.slice(0, 4000, 8000)).item(), 3, 0.01);

    const Tensor both = empty({2, 8000});
    world.all_gather(noise, both);
    EXPECT_NE(bits(both.select(0, 0)), bits(both.select(0, 1)));
    // One process draws the same for the two as virtual ranks.
    DistributedDataParallel model(mlp({1, 1}), world.split(world.rank()), {.virtual_ranks = 2});
    manual_seed(7);
    for (const int rank : model.local_ranks()) {
      EXPECT_EQ(bits(draw()), bits(both.select(0, rank)));
      model(ones({1})).backward();
    }
  });
}

TEST(Random, NoiseDiffersBetweenRanksWithNoSeedOrModel) {
  on_ranks(2, [](Communicator& world) {
    for (const auto draw : {rank_normal, rank_uniform}) {
      const Tensor noise = draw({8}, 0, 1, {});
      const Tensor both = empty({2, 8});
      world.all_gather(noise, both);
      EXPECT_NE(bits(both.select(0, 0)), bits(both.select(0, 1)));
    }
  });
}

// A checkpoint resumes with the same bits only while these stay as they were released.
TEST(Random, KeepsTheReleasedDraws) {
  on_ranks(1, [](Communicator& world) {
    manual_seed(world, 7);
    EXPECT_EQ(rank_random(), 0x2BF6F81349ECC50EU);
    next_random_step();
    EXPECT_EQ(rank_random(), 0x781FEA73B86CD27CU);

    manual_seed(7);
    Dropout dropout(0.5F);
    std::string kept;
    for (const float value : dropout(ones({32})).to_vector()) kept += value > 0 ? '1' : '0';
    EXPECT_EQ(kept, "10111111111100011101100001000110");
  });
}

TEST(Random, ResumesFromItsState) {
  const auto draw = [] {
    const std::uint64_t first = rank_random();
    next_random_step();
    return std::vector<std::uint64_t>{first, rank_random(), shared_generator()()};
  };
  manual_seed(5);
  draw();
  const std::string state = random_state();
  const std::vector<std::uint64_t> expected = draw();
  EXPECT_NE(draw(), expected);
  set_random_state(state);
  expect_error(BadData, {"random state"}, [&] { set_random_state(state.substr(0, 100)); });
  EXPECT_EQ(draw(), expected);
}

}  // namespace
}  // namespace tutti::test
