// Recomputation: less memory and the same bits, alone and in every shard mode.
#include "nn/kernels/cpu/memory.h"
#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;

enum class Saving { Nothing, InsideBlocks, AroundBlocks, Nested };

Tensor perhaps_recomputed(bool recomputes, const std::function<Tensor(const Tensor&)>& body,
                          const Tensor& x) {
  return recomputes ? recompute(body, x) : body(x);
}

class Residual : public Module {
 public:
  Residual(bool recomputes, bool has_batch_norm)
      : recomputes_(recomputes),
        layers_(register_module("layers", std::make_shared<Sequential>())) {
    if (has_batch_norm) layers_->add<BatchNorm1d>(5);
    layers_->add<LayerNorm>(12);
    layers_->add<Linear>(12, 12);
    layers_->add<Dropout>(0.3F);
  }

 protected:
  Tensor forward(const Tensor& input) override {
    const auto body = [this](const Tensor& x) {
      const Tensor y = (*layers_)(x);
      return x + gelu_tanh(attention(y, y, y, {.causal = true, .dropout = 0.2F}));
    };
    return perhaps_recomputed(recomputes_, body, input);
  }

 private:
  bool recomputes_;
  std::shared_ptr<Sequential> layers_;
};

/// Its first block runs twice, and its embedding also gives the logits.
class Stack : public Module {
 public:
  Stack(Saving saving, bool has_batch_norm)
      : saving_(saving),
        table_(register_parameter("table", normal({11, 12}))),
        blocks_(register_module("blocks", std::make_shared<Sequential>())) {
    for (int block = 0; block < 2; ++block)
      blocks_->add<Residual>(saving == Saving::InsideBlocks || saving == Saving::Nested,
                             has_batch_norm);
  }

 protected:
  Tensor forward(const Tensor& tokens) override {
    const bool recomputes = saving_ == Saving::AroundBlocks || saving_ == Saving::Nested;
    const Tensor x = perhaps_recomputed(
        recomputes, [this](const Tensor& ids) { return (*blocks_)(embedding(ids, table_)); },
        tokens);
    return linear_cross_entropy(
        perhaps_recomputed(
            recomputes, [this](const Tensor& y) { return (*blocks_)[0](y); }, x),
        table_, tokens);
  }

 private:
  Saving saving_;
  Tensor table_;
  std::shared_ptr<Sequential> blocks_;
};

Snapshot train_stack(const Communicator& world, Saving saving, const DdpOptions& options) {
  manual_seed(world, 5);
  const auto stack = std::make_shared<Stack>(saving, options.virtual_ranks == 0);
  stack->to(device_of(world));
  DistributedDataParallel model(stack, world, options);
  AdamW optimizer(model.parameters());
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    for (const int rank : model.local_ranks()) {
      const auto pass = [&](int part) {
        model(labels(15, step * 10 + rank * 2 + part, 11).reshape({3, 5}).to(device_of(world)))
            .backward();
      };
      {
        const auto accumulating = model.no_sync();
        pass(0);
      }
      pass(1);
    }
    optimizer.step();
  }
  return snapshot(model, optimizer);
}

TEST(Recompute, GivesTheSameBitsInEveryShardMode) {
  on_ranks(2, [](Communicator& world) {
    const auto is_block = [](const std::string&, const Module& module) {
      return dynamic_cast<const Residual*>(&module) != nullptr;
    };
    for (const int virtual_ranks : {0, 3}) {
      const Snapshot expected =
          train_stack(world, Saving::Nothing, {.virtual_ranks = virtual_ranks});
      for (DdpOptions options : {DdpOptions{},
                                 {.shard = Shard::Optimizer},
                                 {.shard = Shard::Full},
                                 {.shard = Shard::Full, .is_unit = is_block}}) {
        options.virtual_ranks = virtual_ranks;
        for (const Saving saving : {Saving::InsideBlocks, Saving::AroundBlocks, Saving::Nested}) {
          EXPECT_TRUE(train_stack(world, saving, options) == expected)
              << "shard " << static_cast<int>(options.shard) << ", saving "
              << static_cast<int>(saving) << ", virtual ranks " << virtual_ranks;
        }
      }
    }
  });
}

TEST(Recompute, FreesWhatLiesInside) {
  constexpr std::size_t kBytes = 2 << 20;
  const Tensor x = ones({kBytes / sizeof(float)}).set_requires_grad();
  const auto bytes_held = [&](bool recomputes) {
    release_cached_memory();
    const std::size_t before = nn::detail::mapped_bytes();
    const Tensor y = perhaps_recomputed(
        recomputes, [](const Tensor& in) { return tanh(tanh(tanh(tanh(in)))); }, x);
    release_cached_memory();
    return nn::detail::mapped_bytes() - before;
  };
  EXPECT_EQ(bytes_held(false), 4 * kBytes);
  EXPECT_EQ(bytes_held(true), kBytes);
}

TEST(Recompute, KeepsHooksAddressesAndWritesInPlaceAsTheyWere) {
  const auto run = [](bool recomputes) {
    const Tensor x = values({4}, 1).set_requires_grad();
    const Tensor calls = zeros({});
    const auto body = [calls](const Tensor& in) {
      calls.add_(ones({}));
      in.register_hook([](const Tensor& gradient) { return -gradient; });
      const Tensor doubled = in * 2;
      const ConstView address = doubled;
      return custom_function(
          {doubled}, [&] { return doubled * doubled / 2; },
          [address](const Tensor& gradient) {
            return std::vector{gradient * tensor(address, {4})};
          });
    };
    sum(perhaps_recomputed(recomputes, body, x * 3)).backward();
    return std::pair(x.grad().to_vector(), calls.item());
  };
  EXPECT_EQ(run(true), run(false));
}

TEST(Recompute, RunsOnceWhereNoGradientIsNeeded) {
  int runs = 0;
  const auto body = [&](const Tensor& x) { return ++runs, x * 2; };
  EXPECT_FALSE(recompute(body, ones({2})).requires_grad());
  const NoGrad no_grad;
  EXPECT_FALSE(recompute(body, ones({2}).set_requires_grad()).requires_grad());
  EXPECT_EQ(runs, 2);
}

TEST(Recompute, MisuseIsAnError) {
  const Tensor x = values({4}, 1).set_requires_grad();
  Tensor inner;
  recompute([&](const Tensor& in) { return exp(inner = in * 2); }, x);
  expect_error(InvalidState, {"inside recompute", "detach().clone()"}, [&] { inner.to_vector(); });

  float factor = 2;
  const Tensor loss = sum(recompute([&](const Tensor& in) { return exp(in * factor); }, x));
  factor = 3;
  expect_error(InvalidState, {"another result"}, [&] { loss.backward(); });
  EXPECT_TRUE(is_grad_enabled());
  EXPECT_EQ(x.detach().fill_(5).to_vector(), std::vector<float>(4, 5));
  expect_error(InvalidArgument, {"empty function"}, [&] { recompute({}, x); });
}

}  // namespace
}  // namespace tutti::test
