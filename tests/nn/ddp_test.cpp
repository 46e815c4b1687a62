// DistributedDataParallel with plain replication.
#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;
using ::testing::ElementsAre;

Tensor loss_of(Module& model, int seed) {
  return cross_entropy(model(values({6, 4}, seed)), labels(6, seed, 3));
}

bool is_same_on_all(const Communicator& world, const Snapshot& state) {
  const std::vector<std::string> all = world.all_gather_strings(::testing::PrintToString(state));
  return std::ranges::count(all, all.front()) == world.size();
}

TEST(Ddp, MatchesOneRankAtTheSameGlobalBatch) {
  for (const int size : {1, 2, 3, 4}) {
    on_ranks(size, [&](Communicator& world) {
      const Device device = device_of(world);
      const auto alone = mlp({20, 300, 7});
      const auto replica = mlp({20, 300, 7}, world.rank());
      replica->to(device);
      DistributedDataParallel model(replica, world, {.bucket_bytes = 4096});
      SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = 0.9});
      SGD alone_optimizer(alone->parameters(), {.lr = 0.1, .momentum = 0.9});
      for (int step = 0; step < 5; ++step) {
        const Tensor x = values({12, 20}, step);
        const Tensor y = labels(12, step, 7);
        const auto own = [&](const Tensor& all) {
          return all.slice(0, 12 / size * world.rank(), 12 / size * (world.rank() + 1)).to(device);
        };
        model.zero_grad();
        alone->zero_grad();
        // Going round the wrapper must not go round the exchange.
        cross_entropy(step % 2 == 0 ? model(own(x)) : model.module()(own(x)), own(y)).backward();
        cross_entropy((*alone)(x), y).backward();
        optimizer.step();
        alone_optimizer.step();
      }
      for (int i = 0; i < 4; ++i)
        EXPECT_TRUE(is_close(model.parameters()[i], alone->parameters()[i]));
      model.check_replicas();
    });
  }
}

TEST(Ddp, BroadcastingBuffersMakesEvaluationAlike) {
  on_ranks(3, [](Communicator& world) {
    for (const Shard shard : {Shard::None, Shard::Optimizer, Shard::Full}) {
      const auto module = mlp({4, 3});
      module->add<BatchNorm1d>(3);
      DistributedDataParallel model(module, world, {.shard = shard, .broadcast_buffers = false});
      loss_of(model, world.rank()).backward();
      model.eval();
      const auto evaluate = [&] { return Snapshot{{"output", bits(model(ones({1, 4})))}}; };
      const Snapshot own = evaluate();
      EXPECT_FALSE(is_same_on_all(world, own));
      model.broadcast_buffers();
      EXPECT_TRUE(is_same_on_all(world, evaluate()));
      EXPECT_EQ(evaluate() == own, world.is_main());
    }
  });
}

TEST(Ddp, AModelThatIsFrozenForAPassGetsNoGradientFromIt) {
  on_ranks(2, [](Communicator& world) {
    for (const Shard shard : {Shard::None, Shard::Optimizer, Shard::Full}) {
      DistributedDataParallel generator(mlp({2, 4}), world, {.shard = shard});
      DistributedDataParallel critic(mlp({4, 1}), world, {.shard = shard});
      critic.set_requires_grad(false);
      const Tensor loss = sum(critic(generator(ones({2}))));
      critic.set_requires_grad(true);
      loss.backward();
      for (const Tensor& parameter : critic.parameters()) {
        EXPECT_FALSE(parameter.whole_grad().defined());
      }
      EXPECT_EQ(bits(generator.parameters()[1].whole_grad()), bits(critic.parameters()[0].whole()));
    }
  });
}

TEST(Ddp, GradientsAreViewsOfBucketsThatLeaveDuringBackward) {
  on_ranks(2, [](Communicator& world) {
    std::vector<View> buckets;
    const auto hook = [&](const GradientBucket& bucket) {
      buckets.push_back(bucket.data);
      return Exchange{bucket.group.all_reduce_async(bucket.data, Op::Mean, bucket.options)};
    };
    DistributedDataParallel model(mlp({4, 5, 3}), world, {.bucket_bytes = 1, .comm_hook = hook});
    std::size_t started_by_then = 0;
    model.parameters()[0].register_hook([&](const Tensor&) {
      started_by_then = buckets.size();
      return Tensor();
    });
    loss_of(model, world.rank()).backward();
    EXPECT_EQ(started_by_then, 2);
    ASSERT_EQ(buckets.size(), 4);
    for (int i = 0; i < 4; ++i)
      EXPECT_EQ(model.parameters()[i].grad().view().data(), buckets[3 - i].data());
  });
}

TEST(Ddp, CompressesGradients) {
  on_ranks(2, [](Communicator& world) {
    DistributedDataParallel exact(mlp({4, 5, 3}), world);
    loss_of(exact, world.rank()).backward();
    for (const DType type : {DType::Float16, DType::BFloat16}) {
      DistributedDataParallel model(mlp({4, 5, 3}), world, {.compression = type});
      loss_of(model, world.rank()).backward();
      const Tensor gradient = model.parameters()[0].grad();
      EXPECT_TRUE(is_close(gradient, exact.parameters()[0].grad(), 1e-2F));
      EXPECT_EQ(bits(gradient), bits(gradient.to(type).to(DType::Float32)));
    }
    expect_error(InvalidArgument, {"int8"}, [&] {
      DistributedDataParallel(mlp({1, 1}), world, {.compression = DType::Int8});
    });
  });
}

TEST(Ddp, AveragesAParameterThatOnlyAnEarlierMicroBatchUsed) {
  on_ranks(2, [](Communicator& world) {
    const auto heads = std::make_shared<TwoHeads>(4, 5, 3);
    DistributedDataParallel model(heads, world, {.bucket_bytes = 1});
    SGD optimizer(model.parameters());
    {
      const auto paused = model.no_sync();
      sum(heads->run(ones({1, 4}), world.rank())).backward();
    }
    expect_error(InvalidState, {"no_sync"}, [&] { optimizer.step(); });
    sum(heads->run(ones({1, 4}), 0)).backward();
    EXPECT_THAT(model.parameters()[3].grad().to_vector(), ElementsAre(1.5, 1.5, 1.5));
    EXPECT_THAT(model.parameters()[5].grad().to_vector(), ElementsAre(0.5, 0.5, 0.5));
  });
}

TEST(Ddp, ARankThatUsesNoParameterStillTakesPart) {
  on_ranks(2, [](Communicator& world) {
    DistributedDataParallel model(mlp({1, 1}), world);
    sum(model.call([&] { return world.is_main() ? model(ones({1})) : ones({1}); })).backward();
    EXPECT_EQ(model.parameters()[1].grad().item(), 0.5);
  });
}

TEST(Ddp, NamesUnusedParametersWhenAskedTo) {
  on_ranks(2, [](Communicator& world) {
    for (const Shard shard : {Shard::None, Shard::Optimizer, Shard::Full}) {
      const auto heads = std::make_shared<TwoHeads>(4, 5, 3);
      const DistributedDataParallel model(heads, world,
                                          {.shard = shard,
                                           .find_unused_parameters = false,
                                           .is_unit = [](auto&, auto&) { return true; }});
      const Tensor x = ones({1, 4});
      const Tensor loss = sum(heads->run(x, 0) + heads->run(x, world.rank()));
      expect_error(InvalidState, {"for heads.1.weight, heads.1.bias."}, [&] { loss.backward(); });
    }
  });
}

TEST(Ddp, AStaticGraphMustNotChange) {
  on_ranks(2, [](Communicator& world) {
    const auto heads = std::make_shared<TwoHeads>(4, 5, 3);
    DistributedDataParallel model(heads, world, {.static_graph = true});
    const auto step = [&](std::size_t head) {
      model.zero_grad();
      sum(heads->run(ones({1, 4}), head)).backward();
    };
    for (int repeat = 0; repeat < 3; ++repeat) {
      step(0);
      EXPECT_EQ(model.parameters()[3].grad().select(0, 0).item(), 1);
      EXPECT_FALSE(model.parameters()[5].grad().defined());
    }
    world.barrier();
    expect_error(world.is_main() ? Aborted : InvalidState, {"static_graph", "heads.1.weight"}, [&] {
      step(world.rank());
      step(0);
    });
  });
}

TEST(Ddp, RefusesModelsAndOptionsThatDiffer) {
  on_ranks(3, [](Communicator& world) {
    const bool is_odd = world.rank() == 2;
    const Error error = expect_error(Mismatch, {"rank 2", "2.weight float32[4, 5]", "[3, 5]"}, [&] {
      DistributedDataParallel(mlp({4, 5, is_odd ? 4 : 3}), world);
    });
    EXPECT_THAT(error.ranks(), ElementsAre(2));
    expect_error(Mismatch, {"2.weight", "nothing"},
                 [&] { DistributedDataParallel(is_odd ? mlp({4, 5}) : mlp({4, 5, 3}), world); });
    expect_error(Mismatch, {"0.bias", "frozen"}, [&] {
      const auto model = mlp({4, 5});
      model->parameters()[1].set_requires_grad(!is_odd);
      const DistributedDataParallel wrapped(model, world);
    });
    expect_error(Mismatch, {"shard Full", "shard None"}, [&] {
      DistributedDataParallel(mlp({4, 5}), world, {.shard = is_odd ? Shard::Full : Shard::None});
    });
  });
}

TEST(Ddp, FindsAReplicaThatDrifted) {
  on_ranks(3, [](Communicator& world) {
    const DistributedDataParallel model(mlp({4, 5, 3}, world.rank()), world);
    model.check_replicas();
    if (world.rank() == 1)
      model.parameters()[2].detach().select(0, 2).select(0, 4).mul_(1 + 0x1p-23F);
    const Error error = expect_error(Mismatch, {"2.weight"}, [&] { model.check_replicas(); });
    EXPECT_THAT(error.ranks(), ElementsAre(1));
  });
}

TEST(Ddp, BroadcastsBuffersOnlyForTraining) {
  on_ranks(2, [](Communicator& world) {
    for (const bool broadcasts : {true, false}) {
      const auto norm = std::make_shared<BatchNorm1d>(1, BatchNormOptions{.momentum = 0});
      norm->running_mean.fill_(world.rank() + 5);
      DistributedDataParallel model(norm, world, {.broadcast_buffers = broadcasts});
      EXPECT_EQ(norm->running_mean.item(), 5);
      norm->running_mean.fill_(world.rank());
      model.eval();
      if (!world.is_main()) model(ones({2, 1}));
      model.train();
      model(ones({2, 1}));
      EXPECT_EQ(norm->running_mean.item(), broadcasts ? 0 : world.rank());
    }
  });
}

TEST(Ddp, GuardsItsParametersAndThenLetsThemGo) {
  on_ranks(2, [](Communicator& world) {
    const auto inner = mlp({4, 3}, world.rank());
    const Tensor bias = inner->parameters()[1].set_requires_grad(false);
    {
      DistributedDataParallel model(inner, world);
      EXPECT_TRUE(is_same_on_all(world, snapshot(model.state())));
      expect_error(InvalidState, {"frozen"}, [&] { bias.set_requires_grad(); });
      expect_error(InvalidArgument, {"already"}, [&] { DistributedDataParallel(inner, world); });
    }
    bias.set_requires_grad();
    if (world.is_main()) loss_of(*inner, 0).backward();
    EXPECT_EQ(bias.grad().defined(), world.is_main());
  });
}

TEST(Ddp, RefusesAParameterThatCameLater) {
  on_ranks(2, [](Communicator& world) {
    const auto inner = mlp({4, 3});
    DistributedDataParallel model(inner, world);
    inner->add<Linear>(3, 3);
    expect_error(InvalidState, {"weight", "after it was wrapped"}, [&] { loss_of(model, 0); });
  });
}

TEST(Ddp, TwoModelsOfOneShapeNeverMix) {
  on_ranks(2, [](Communicator& world) {
    DistributedDataParallel first(mlp({4, 3}), world);
    DistributedDataParallel second(mlp({4, 3}), world);
    (loss_of(first, 0) + loss_of(second, 0)).backward();
    expect_error(Mismatch, {"tag"},
                 [&] { loss_of(world.is_main() ? first : second, 0).backward(); });
  });
}

TEST(Ddp, AFailureInBackwardReachesTheOtherRanks) {
  on_ranks(2, [](Communicator& world) {
    DistributedDataParallel model(mlp({4, 5, 3}), world, {.bucket_bytes = 1});
    if (world.is_main()) {
      model.parameters()[0].register_hook(
          [](const Tensor&) -> Tensor { throw Error(Io, "my hook"); });
    }
    expect_error(world.is_main() ? Io : Aborted, {"my hook"}, [&] {
      world.barrier();
      loss_of(model, 0).backward();
    });
    if (world.is_main())
      expect_error(InvalidState, {"my hook"}, [&] { loss_of(model, 0).backward(); });
  });
}

TEST(Ddp, JoinLeavesAllRanksAlike) {
  on_ranks(3, [](Communicator& world) {
    for (const bool static_graph : {false, true}) {
      const auto inner = mlp({4, 3});
      inner->add<BatchNorm1d>(3);
      inner->to(device_of(world));
      DistributedDataParallel model(inner, world,
                                    {.bucket_bytes = 1, .static_graph = static_graph});
      AdamW optimizer(model.parameters());
      Scheduler scheduler(optimizer, step_schedule(1, 0.5));
      const auto train = [&](int steps) {
        for (int step = 0; step < steps; ++step) {
          optimizer.zero_grad();
          sum(tanh(model(values({6, 4}, step * 3 + world.rank()).to(device_of(world))))).backward();
          optimizer.step();
          scheduler.step();
        }
      };
      model.join(optimizer, [&] { train(std::array{1, 4, 2}[world.rank()]); });
      model.join(optimizer, [&] { train(std::array{2, 2, 0}[world.rank()]); });
      EXPECT_EQ(scheduler.step_count(), 6);
      EXPECT_EQ(model.named_buffers()[2].tensor.item<int>(), 6);
      EXPECT_TRUE(is_same_on_all(world, snapshot(model, optimizer)));
      EXPECT_TRUE(is_same_on_all(world, {{random_state(), {}}}));
      train(1);
      model.check_replicas();
    }
  });
}

TEST(Ddp, JoinRefusesWhatItCannotMirror) {
  on_ranks(2, [](Communicator& world) {
    const auto join = [&](const std::shared_ptr<Module>& inner, const DdpOptions& options) {
      SGD optimizer(inner->parameters());
      DistributedDataParallel(inner, world, options).join(optimizer, [] { FAIL(); });
    };
    expect_error(InvalidArgument, {"sharding"},
                 [&] { join(mlp({1, 1}), {.shard = Shard::Optimizer}); });
    expect_error(InvalidArgument, {"sharding"}, [&] { join(mlp({1, 1}), {.shard = Shard::Full}); });
    expect_error(InvalidArgument, {"virtual"}, [&] { join(mlp({1, 1}), {.virtual_ranks = 4}); });
    const auto synchronised = mlp({1, 1});
    synchronised->add<BatchNorm1d>(1, BatchNormOptions{.sync = world});
    expect_error(InvalidArgument, {"BatchNorm1d \"1\""}, [&] { join(synchronised, {}); });
  });
}

}  // namespace
}  // namespace tutti::test
