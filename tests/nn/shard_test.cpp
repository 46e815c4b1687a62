// The three shard modes and virtual ranks: the same bits every way.
#include <utility>

#include "nn/kernels/cpu/memory.h"
#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;

constexpr Shard kShards[] = {Shard::None, Shard::Optimizer, Shard::Full};
constexpr std::int64_t kTokens = 23;

/// Has tied, frozen, unused and empty parameters, a branch, dropout, a layer that runs twice, and
/// sizes from one element to several shards, none of them round.
class Awkward : public Module {
 public:
  Awkward()
      : scale_(register_parameter("scale", ones({1}))),
        embedding_(register_module("embedding", std::make_shared<Embedding>(kTokens, 37))),
        frozen_(register_module("frozen", std::make_shared<Linear>(37, 37))),
        twice_(register_module("twice", std::make_shared<Linear>(37, 37))),
        branch_(register_module("branch", std::make_shared<TwoHeads>(37, 61, 37))),
        output_(register_module("output", std::make_shared<Linear>(37, kTokens))) {
    register_parameter("empty", zeros({0}));
    register_module("unused", std::make_shared<Linear>(3, 3));
    frozen_->weight.set_requires_grad(false);
    output_->weight = embedding_->weight;
  }

  Tensor run(const Tensor& tokens, std::size_t head) {
    return call([&] {
      const Tensor hidden = (*twice_)(tanh((*twice_)((*frozen_)((*embedding_)(tokens)))));
      return (*output_)(branch_->run(dropout(hidden, 0.2F), head) + hidden) * scale_;
    });
  }

 private:
  Tensor scale_;
  std::shared_ptr<Embedding> embedding_;
  std::shared_ptr<Linear> frozen_;
  std::shared_ptr<Linear> twice_;
  std::shared_ptr<TwoHeads> branch_;
  std::shared_ptr<Linear> output_;
};

struct Habits {
  bool clips = false;
  int micro_batches = 1;
  /// Accumulates without `no_sync`.
  bool syncs_each = false;
};

class Trainer {
 public:
  Trainer(const Communicator& group, DdpOptions options, Habits habits = {})
      : device_(device_of(group)),
        habits_(habits),
        model_(make_model()),
        optimizer_(model_->parameters(), {.lr = 0.01}),
        ddp_(model_, group, with_units(std::move(options))) {}

  Snapshot train(int first_step, int last_step) {
    for (int step = first_step; step < last_step; ++step) {
      optimizer_.zero_grad();
      for (const int rank : ddp_.local_ranks()) run_rank(step, rank);
      if (habits_.clips) {
        EXPECT_GT(clip_grad_norm(ddp_.parameters(), 0.05F).item(), 0.05F);
      }
      optimizer_.step();
    }
    return snapshot(ddp_, optimizer_);
  }

  std::vector<StateEntry> state() const {
    std::vector<StateEntry> entries = ddp_.state();
    for (StateEntry& entry : optimizer_.state(ddp_)) entries.push_back(std::move(entry));
    return entries;
  }

 private:
  std::shared_ptr<Awkward> make_model() const {
    manual_seed(1);
    auto model = std::make_shared<Awkward>();
    model->to(device_);
    return model;
  }

  static DdpOptions with_units(DdpOptions options) {
    options.bucket_bytes = 12000;
    options.is_unit = [](const std::string& name, const Module&) { return name == "branch"; };
    return options;
  }

  void run_rank(int step, int rank) {
    const auto pass = [&](int micro_batch) {
      const int seed = (step * 16 + rank) * 4 + micro_batch;
      // The second head is used by one rank in one micro-batch, and in step 1 by none.
      const bool takes_second = step != 1 && rank == 1 && micro_batch == 0;
      const Tensor logits = model_->run(labels(5, seed, kTokens).to(device_), takes_second ? 1 : 0);
      cross_entropy(logits, labels(5, seed + 1000, kTokens).to(device_)).backward();
    };
    for (int micro_batch = 0; micro_batch < habits_.micro_batches; ++micro_batch) {
      if (habits_.syncs_each || micro_batch + 1 == habits_.micro_batches) {
        pass(micro_batch);
      } else {
        const auto paused = ddp_.no_sync();
        pass(micro_batch);
      }
    }
  }

  Device device_;
  Habits habits_;
  std::shared_ptr<Awkward> model_;
  AdamW optimizer_;
  DistributedDataParallel ddp_;
};

void expect_same(const Snapshot& actual, const Snapshot& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, words] : expected) ASSERT_TRUE(actual.at(name) == words) << name;
}

class Modes : public ::testing::TestWithParam<std::tuple<std::string, int>> {};

TEST_P(Modes, GiveTheSameBits) {
  const auto compare = [](Communicator& world) {
    const Snapshot untrained = Trainer(world, {}).train(0, 0);
    for (const Habits habits : {Habits{},
                                {.clips = true},
                                {.micro_batches = 3},
                                {.clips = true, .micro_batches = 2, .syncs_each = true}}) {
      const Snapshot expected = Trainer(world, {}, habits).train(0, 3);
      for (const char* name : {"frozen.weight", "unused.weight", "scale", "embedding.weight"}) {
        EXPECT_EQ(expected.at(name) == untrained.at(name), name[0] == 'f' || name[0] == 'u')
            << name;
      }
      expect_same(Trainer(world, {.shard = Shard::Optimizer}, habits).train(0, 3), expected);
      expect_same(Trainer(world, {.shard = Shard::Full}, habits).train(0, 3), expected);
    }
    const Snapshot compressed = Trainer(world, {.compression = DType::BFloat16}).train(0, 2);
    for (const Shard shard : {Shard::Optimizer, Shard::Full}) {
      expect_same(Trainer(world, {.shard = shard, .compression = DType::BFloat16}).train(0, 2),
                  compressed);
    }
  };
  on_ranks(std::get<1>(GetParam()), compare, {.backend = std::get<0>(GetParam())});
}

INSTANTIATE_TEST_SUITE_P(Sharding, Modes,
                         ::testing::Combine(::testing::Values("shm", "tcp"),
                                            ::testing::Values(1, 2, 3, 4)),
                         [](const auto& info) {
                           return std::get<0>(info.param) + std::to_string(std::get<1>(info.param));
                         });

TEST(Sharding, GuardsWhatIsNotWhole) {
  on_ranks(2, [](Communicator& world) {
    for (const Shard shard : {Shard::Optimizer, Shard::Full}) {
      DistributedDataParallel model(mlp({4, 3}), world, {.shard = shard});
      const Tensor bias = model.parameters()[1];
      sum(model(ones({1 + 2 * world.rank(), 4}))).backward();
      expect_error(InvalidState, {"whole_grad()"}, [&] { bias.grad(); });
      EXPECT_EQ(bias.whole_grad().to_vector(), std::vector<float>(3, 2));
      EXPECT_EQ(bits(bias.whole()), bits(mlp({4, 3})->parameters()[1]));
      if (shard == Shard::Full)
        expect_error(InvalidState, {"0.bias", "whole()"}, [&] { bias * 2; });
    }
  });
}

TEST(Sharding, TwoOptimizersShareABucket) {
  on_ranks(2, [](Communicator& world) {
    const auto train = [&](Shard shard) {
      DistributedDataParallel model(mlp({40, 30}), world, {.shard = shard});
      sum(tanh(model(values({2, 40}, world.rank())))).backward();
      SGD({model.parameters()[0]}).step();
      Adam({model.parameters()[1]}).step();
      return snapshot(model.state());
    };
    expect_same(train(Shard::Optimizer), train(Shard::None));
  });
}

TEST(Sharding, AFusedStepUsesUpTheGradients) {
  const auto step_twice = [](Communicator& world) {
    DistributedDataParallel model(mlp({4, 3}), world, {.shard = Shard::Optimizer});
    SGD optimizer(model.parameters());
    sum(model(ones({4}))).backward();
    optimizer.step();
    expect_error(InvalidState, {"zero_grad()"}, [&] { optimizer.step(); });
    expect_error(InvalidState, {"zero_grad()"}, [&] { sum(model(ones({4}))).backward(); });
    optimizer.zero_grad();
    sum(model(ones({4}))).backward();
  };
  on_ranks(2, step_twice, {.backend = "shm"});
}

TEST(Sharding, SavingIsRefusedAfterAFailedFusedStep) {
  const auto fail_step = [](Communicator& world) {
    DistributedDataParallel model(mlp({4, 3}), world, {.shard = Shard::Optimizer});
    AdamW optimizer(model.parameters());
    sum(model(ones({4}))).backward();
    // Rank 1 is elsewhere when rank 0 steps.
    expect_error(Mismatch, {}, [&] { world.is_main() ? optimizer.step() : world.barrier(); });
    if (!world.is_main()) return;
    expect_error(InvalidState, {"saved", "checkpoint"}, [&] { snapshot(model.state()); });
    expect_error(InvalidState, {"saved"}, [&] { snapshot(optimizer.state(model)); });
  };
  on_ranks(2, fail_step, {.backend = "shm"});
}

TEST(Sharding, FullNamesTheRemedyWhenRanksRunDifferentUnits) {
  on_ranks(2, [](Communicator& world) {
    const auto heads = std::make_shared<TwoHeads>(4, 5, 3);
    const DistributedDataParallel model(heads, world, {.shard = Shard::Full});
    expect_error(Mismatch, {"same units", "is_unit"},
                 [&] { sum(heads->run(ones({1, 4}), world.rank())).backward(); });
  });
}

TEST(Sharding, FullEvaluatesUnevenShardsWithEmptyBatches) {
  on_ranks(3, [](Communicator& world) {
    const auto alone = mlp({4, 50, 3});
    DistributedDataParallel model(mlp({4, 50, 3}), world, {.shard = Shard::Full});
    const NoGrad no_grad;
    for (int batch = 0; batch < 2; ++batch) {
      const Tensor x = values({batch < world.rank() ? 5 : 0, 4}, batch + world.rank());
      EXPECT_EQ(bits(model(x)), bits((*alone)(x)));
    }
  });
}

/// Counts how many of its kind have their weights at once.
class Probe : public Module {
 public:
  explicit Probe(std::function<void()> on_fill)
      : weight(register_parameter("weight",
                                  deferred({500}, [on_fill = std::move(on_fill)](auto elements) {
                                    std::ranges::fill(elements, 2.0F);
                                    on_fill();
                                  }))) {}

  bool is_whole() const try { return weight.view().data() != nullptr; } catch (const Error&) {
    return false;
  }

  Tensor& weight;
  std::function<void()> on_run;

 protected:
  Tensor forward(const Tensor& input) override {
    on_run();
    Tensor output = input * weight;
    output.register_hook([this](const Tensor&) { return on_run(), Tensor(); });
    return output;
  }
};

TEST(Sharding, FullNeverHoldsMoreThanTheRunningUnit) {
  on_ranks(2, [](Communicator& world) {
    const auto inner = std::make_shared<Sequential>();
    std::vector<std::shared_ptr<Probe>> probes;
    int filled = 0;
    int runs = 0;
    for (int layer = 0; layer < 4; ++layer) {
      probes.push_back(inner->add<Probe>([&, layer] {
        EXPECT_EQ(filled++, layer);
        for (int earlier = 0; earlier < layer; ++earlier) EXPECT_FALSE(probes[earlier]->is_whole());
      }));
      probes.back()->on_run = [&, layer] {
        ++runs;
        for (int other = 0; other < 4; ++other)
          EXPECT_EQ(probes[other]->is_whole(), other == layer);
      };
    }
    EXPECT_EQ(filled, 0);
    DistributedDataParallel model(inner, world, {.shard = Shard::Full});
    EXPECT_EQ(filled, world.is_main() ? 4 : 0);
    const Tensor total = sum(model(ones({500})));
    total.backward();
    EXPECT_EQ(total.item(), 500 * 16);
    EXPECT_EQ(runs, 8);
    EXPECT_TRUE(std::ranges::none_of(probes, &Probe::is_whole));
  });
}

/// Runs `body` in each group of `size` ranks; those that are left over skip it.
void in_groups_of(int size, const Communicator& world,
                  const std::function<void(Communicator&)>& body) {
  Communicator group = world.split(world.rank() / size);
  if (group.size() == size) body(group);
}

TEST(VirtualRanks, GiveTheBitsOfAsManyRealOnes) {
  for (const auto& [ranks, sizes] :
       {std::pair(8, std::vector{1, 2, 3, 4, 5, 7, 8}), {6, {1, 2, 3, 4}}, {5, {1, 2, 3}}}) {
    on_ranks(ranks, [ranks = ranks, sizes = sizes](Communicator& world) {
      for (const Habits habits : {Habits{}, {.clips = true, .micro_batches = 2}}) {
        const Snapshot expected = Trainer(world, {}, habits).train(0, 3);
        for (const int size : sizes) {
          in_groups_of(size, world, [&](Communicator& group) {
            for (const Shard shard : kShards) {
              expect_same(
                  Trainer(group, {.shard = shard, .virtual_ranks = ranks}, habits).train(0, 3),
                  expected);
            }
          });
        }
      }
    });
  }
}

TEST(VirtualRanks, StateMovesBetweenModesAndProcessCounts) {
  on_ranks(4, [](Communicator& world) {
    const Snapshot unbroken = Trainer(world, {.virtual_ranks = 8}).train(0, 4);
    for (const Shard before : kShards) {
      Trainer stopped(world, {.shard = before, .virtual_ranks = 8});
      stopped.train(0, 2);
      std::vector<Tensor> saved;
      for (const StateEntry& entry : stopped.state()) saved.push_back(entry.read().clone());
      const std::string random = random_state();
      in_groups_of(2, world, [&](Communicator& pair) {
        for (const Shard after : kShards) {
          Trainer resumed(pair, {.shard = after, .virtual_ranks = 8});
          auto value = saved.begin();
          for (const StateEntry& entry : resumed.state()) entry.write(*value++);
          set_random_state(random);
          expect_same(resumed.train(2, 4), unbroken);
        }
      });
    }
  });
}

TEST(VirtualRanks, KeepOnePartialSumForEachDoubling) {
  on_ranks(1, [](Communicator& world) {
    const auto blocks_taken = [&](int ranks) {
      DistributedDataParallel model(mlp({30, 20}), world, {.virtual_ranks = ranks});
      const std::uint64_t before = nn::detail::cache_misses();
      for (int rank = 0; rank < ranks; ++rank) sum(model(ones({30}))).backward();
      return nn::detail::cache_misses() - before;
    };
    blocks_taken(1);
    EXPECT_EQ(blocks_taken(64), blocks_taken(4) + 4);
  });
}

class Counter : public Module {
  Tensor forward(const Tensor& input) override { return count_ = count_ + input; }
  Tensor& count_ = register_buffer("count", zeros({1}));
};

TEST(VirtualRanks, RefuseWhatWouldChangeTheBits) {
  on_ranks(2, [](Communicator& world) {
    const auto wrap = [&](const std::shared_ptr<Module>& model, const DdpOptions& options) {
      return [=] { DistributedDataParallel(model, world, options); };
    };
    expect_error(InvalidArgument, {"too few"}, wrap(mlp({1, 1}), {.virtual_ranks = 1}));
    expect_error(InvalidArgument, {"too few"}, wrap(mlp({1, 1}), {.virtual_ranks = -2}));
    expect_error(InvalidArgument, {"compression"},
                 wrap(mlp({1, 1}), {.virtual_ranks = 4, .compression = DType::Float16}));
    expect_error(InvalidArgument, {"BatchNorm1d", "statistics"},
                 wrap(std::make_shared<BatchNorm1d>(1), {.virtual_ranks = 4}));

    DistributedDataParallel counting(std::make_shared<Counter>(), world, {.virtual_ranks = 4});
    expect_error(InvalidState, {"buffer"}, [&] { counting(ones({1})); });

    DistributedDataParallel model(mlp({1, 1}), world, {.virtual_ranks = 4});
    SGD optimizer(model.parameters());
    EXPECT_THAT(model.local_ranks(),
                ::testing::ElementsAre(2 * world.rank(), 2 * world.rank() + 1));
    model(ones({1})).backward();
    expect_error(InvalidState, {"only 1 of", "local_ranks()"}, [&] { optimizer.step(); });
    model(ones({1})).backward();
    optimizer.step();
    expect_error(InvalidState, {"zero_grad()"}, [&] { model(ones({1})).backward(); });
  });
}

}  // namespace
}  // namespace tutti::test
