// Uses that would train the wrong model without a word, if they were not handled or refused.
#include <tutti/loader.h>

#include "tests/nn/support.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;

static_assert(std::is_convertible_v<const Tensor&, View> && !std::is_convertible_v<Tensor, View> &&
              !std::is_convertible_v<Tensor, ConstView>);

/// One parameter, and a forward pass of the test's choice.
class Custom : public Module {
 public:
  using Pass = std::function<Tensor(const Tensor& input, const Tensor& weight)>;
  explicit Custom(Pass pass) : pass_(std::move(pass)) {}

 protected:
  Tensor forward(const Tensor& input) override { return pass_(input, weight_); }

 private:
  Pass pass_;
  Tensor& weight_ = register_parameter("weight", ones({4}));
};

struct Indices : Dataset {
  std::size_t size() const override { return 8; }
  std::vector<Field> fields() const override { return {{}}; }
  void get(std::size_t index, std::span<const View> sample) const override {
    sample[0].as<float>()[0] = static_cast<float>(index);
  }
};

TEST(Misuse, AGraphMayOutliveItsBatches) {
  for (const int workers : {0, 2}) {
    const Indices data;
    DistributedSampler sampler(0, 1, data.size());
    Loader loader(data, sampler, {.workers = workers, .prefetch = 1});
    const Tensor weight = ones({1}).set_requires_grad();
    Tensor total = zeros({1});
    for (const Batch& batch : loader.batches()) total = total + weight * borrow(batch.fields[0]);
    total.backward();
    EXPECT_EQ(weight.grad().item(), 28);
  }
}

TEST(Misuse, AFullyShardedForwardPassCannotChangeItsParameters) {
  on_ranks(2, [](Communicator& world) {
    const auto clamp = [](const Tensor& input, const Tensor& weight) {
      const NoGrad no_grad;
      return input * weight.mul_(0.5F);
    };
    DistributedDataParallel model(std::make_shared<Custom>(clamp), world, {.shard = Shard::Full});
    expect_error(InvalidState, {"changed a sharded parameter"}, [&] { model(ones({4})); });
  });
}

TEST(Misuse, AFullyShardedParameterLoadsAsATensor) {
  const Scratch folder;
  on_ranks(2, [&](Communicator& world) {
    DistributedDataParallel model(mlp({3, 2}), world, {.shard = Shard::Full});
    const Tensor weight = model.parameters()[0];
    const auto saved = bits(weight.whole());
    Checkpoint checkpoint(world);
    checkpoint.add("weight", weight);
    checkpoint.save(folder.path("file"));
    model.state()[0].write(zeros({2, 3}));
    checkpoint.load(folder.path("file"));
    EXPECT_EQ(bits(weight.whole()), saved);
  });
}

TEST(Misuse, SeedingOrWrappingLaterKeepsTheVirtualRanksStream) {
  on_ranks(2, [](Communicator& world) {
    const DistributedDataParallel model(mlp({1, 1}), world, {.virtual_ranks = 4});
    manual_seed(5);
    const std::uint64_t expected = rank_random();
    const DistributedDataParallel plain(mlp({1, 1}), world);
    manual_seed(world, 5);
    EXPECT_EQ(rank_random(), expected);
  });
}

TEST(Misuse, VirtualRanksRefuseSharedNoiseAndPassesOutOfTurn) {
  on_ranks(1, [](Communicator& world) {
    const auto noisy = [](const Tensor&, const Tensor& weight) { return weight * normal({4}); };
    DistributedDataParallel noise(std::make_shared<Custom>(noisy), world, {.virtual_ranks = 2});
    expect_error(InvalidState, {"rank_random()"}, [&] { noise(ones({4})); });

    DistributedDataParallel model(mlp({1, 1}), world, {.virtual_ranks = 2});
    const std::array losses = {model(ones({1})), model(ones({1}))};
    losses[0].backward();
    expect_error(InvalidState, {"another virtual rank"}, [&] { losses[1].backward(); });
  });
}

TEST(Misuse, JoinEqualisesEveryOptimizerAlsoWithAStaticGraph) {
  on_ranks(2, [](Communicator& world) {
    DistributedDataParallel model(mlp({2, 1}), world, {.static_graph = true});
    Adam weights({model.parameters()[0]});
    Adam biases({model.parameters()[1]});
    const auto train = [&](int steps) {
      for (int step = 0; step < steps; ++step) {
        model.zero_grad();
        mse_loss(model(values({3, 2}, step + world.rank())), ones({3, 1})).backward();
        weights.step();
        biases.step();
      }
    };
    expect_error(InvalidArgument, {"no optimizer for \"0.bias\""},
                 [&] { model.join(weights, [] {}); });
    model.join({weights, biases}, [&] { train(world.is_main() ? 3 : 0); });
    train(2);
    model.check_replicas();
  });
}

TEST(Misuse, ADeferredFillCannotDrawFromTheSharedStream) {
  const Tensor tensor = deferred({3}, [](std::span<float> all) { fill_uniform(all, -1, 1); });
  expect_error(InvalidState, {"shared_generator()"}, [&] { tensor.view(); });
}

TEST(Misuse, BackwardNeedsTheWrapperThatRanForward) {
  on_ranks(2, [](Communicator& world) {
    const auto module = mlp({1, 1});
    const Tensor loss = DistributedDataParallel(module, world)(ones({1}));
    expect_error(InvalidState, {"is gone"}, [&] { loss.backward(); });
  });
}

TEST(Misuse, ASecondScheduleStartsFromTheBaseRate) {
  SGD optimizer(mlp({1, 1})->parameters(), {.lr = 1});
  const Scheduler warm_up(optimizer, warmup_schedule(100, constant_schedule()));
  const Scheduler cosine(optimizer, cosine_schedule(10));
  EXPECT_EQ(optimizer.lr(), 1);
}

TEST(Misuse, AFailureAtTheEndOfBackwardReachesTheOtherRanks) {
  on_ranks(2, [](Communicator& world) {
    const auto hook = [](const GradientBucket& bucket) {
      if (bucket.group.is_main()) return Exchange{};
      return Exchange{.then = [] { throw Error(Io, "no space"); }};
    };
    DistributedDataParallel model(mlp({1, 1}), world, {.comm_hook = hook});
    expect_error(world.is_main() ? Aborted : Io, {"no space"},
                 [&] { model(ones({1})).backward(); });
  });
}

TEST(Misuse, TwoModelsInOneGraphMayLeaveParametersUnused) {
  on_ranks(2, [](Communicator& world) {
    const auto heads = std::make_shared<TwoHeads>(3, 3, 1);
    DistributedDataParallel encoder(mlp({2, 3}), world, {.bucket_bytes = 1});
    DistributedDataParallel head(heads, world, {.bucket_bytes = 1});
    heads->run(encoder(ones({1, 2})), world.rank()).backward();
    SGD(head.parameters()).step();
    SGD(encoder.parameters()).step();
    EXPECT_TRUE(head.parameters().back().grad().defined());
    head.check_replicas();
    encoder.check_replicas();
  });
}

}  // namespace
}  // namespace tutti::test
