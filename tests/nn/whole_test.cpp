// Using sharded parameters, and what is computed from them, outside a plain training step.
#include "tests/nn/support.h"
#include "tests/support/warnings.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;
using ::testing::HasSubstr;

Snapshot gradients_of(const Module& model) {
  Snapshot gradients;
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (const Tensor whole = parameter.whole_grad(); whole.defined()) gradients[name] = bits(whole);
  }
  return gradients;
}

TEST(Whole, CopiesRefuseWrites) {
  on_ranks(2, [](Communicator& world) {
    for (const Shard shard : {Shard::Optimizer, Shard::Full}) {
      DistributedDataParallel model(mlp({4, 3}), world, {.shard = shard});
      const Tensor weight = model.parameters()[0];
      sum(model(ones({4}))).backward();
      std::vector copies = {weight.whole_grad()};
      if (shard == Shard::Full) copies.push_back(weight.whole());
      for (const Tensor& copy : copies) {
        const auto before = bits(copy);
        const auto expect_refused = [](const std::function<void()>& write) {
          expect_error(InvalidState, {"copy from whole()", "state()", "clone()"}, write);
        };
        expect_refused([&] { copy.mul_(0.5F); });
        expect_refused([&] { copy.transpose(0, 1).slice(0, 1, 2).fill_(0); });
        expect_refused([&] { copy.detach().reshape({-1}).add_(ones({1})); });
        expect_refused([&] { ones({3, 4}).copy_to(copy); });
        expect_refused([&] { world.all_reduce(copy); });
        expect_refused([&] { world.all_reduce_async(copy.view().slice(2, 1)).wait(); });

        const Tensor own = copy.clone().fill_(0);
        world.broadcast(world.is_main() ? copy : own);
        EXPECT_EQ(bits(world.is_main() ? copy : own), before);
      }
    }
  });
}

TEST(Whole, WritesThatReachTheModelAreAllowed) {
  on_ranks(2, [](Communicator& world) {
    for (const Shard shard : {Shard::None, Shard::Optimizer, Shard::Full}) {
      DistributedDataParallel model(mlp({4, 3}), world, {.shard = shard});
      const Tensor weight = model.parameters()[0];
      const Tensor expected = weight.whole() * 0.5F;
      const StateEntry entry = model.state()[0];
      if (shard == Shard::Full) {
        entry.write(entry.read().mul_(0.5F));
      } else {
        weight.whole().mul_(0.5F);
      }
      EXPECT_EQ(bits(weight.whole()), bits(expected));
    }
  });
}

TEST(Whole, APlainStoreToAShardedParameterIsNotLostInSilence) {
  on_ranks(2, [](Communicator& world) {
    DistributedDataParallel model(mlp({4, 3}), world, {.shard = Shard::Full});
    const Tensor weight = model.parameters()[0];
    EXPECT_EQ(warnings_of([&] { bits(weight.whole()); }), "");
    EXPECT_THAT(warnings_of([&] { weight.whole().view().as<float>()[5] = 7; }),
                HasSubstr("has not changed the model"));
    expect_error(InvalidState, {"changed a sharded parameter"},
                 [&] { with_whole({weight}, [&] { return world.all_reduce(weight), Tensor(); }); });
  });
}

/// Keeps a value from its middle. Its output is of the kind that the test asks for.
class SideOutput : public Module {
 public:
  Tensor hidden;
  std::function<Tensor(const Tensor&)> finish = [](const Tensor& y) { return y; };

 protected:
  Tensor forward(const Tensor& input) override {
    hidden = tanh((*body_)(input * scale_) * scale_);
    return finish((*head_)(hidden));
  }

 private:
  std::shared_ptr<Sequential> body_ = register_module("body", mlp({3, 5, 3}));
  std::shared_ptr<Sequential> head_ = register_module("head", mlp({3, 2}));
  Tensor& scale_ = register_parameter("scale", full({3}, 2));
};

/// Compares `Shard::Full`, cut in several ways, with no sharding. `train` runs the passes.
void expect_plain_gradients(std::size_t count,
                            const std::function<void(SideOutput&, const Tensor& input)>& train) {
  on_ranks(2, [&](Communicator& world) {
    const auto gradients = [&](Shard shard, const std::string& unit) {
      const auto module = std::make_shared<SideOutput>();
      module->to(device_of(world));
      const auto is_unit = [&](const std::string& name, const Module&) { return name == unit; };
      const DistributedDataParallel model(module, world, {.shard = shard, .is_unit = is_unit});
      for (int step = 0; step < 2; ++step) {
        module->zero_grad();
        train(*module, values({4, 3}, 2 * step + world.rank()).to(device_of(world)));
      }
      return gradients_of(model);
    };
    const Snapshot expected = gradients(Shard::None, "");
    EXPECT_EQ(expected.size(), count);
    for (const char* unit : {"", "body", "none"}) {
      EXPECT_EQ(gradients(Shard::Full, unit), expected) << unit;
    }
    EXPECT_EQ(gradients(Shard::Optimizer, ""), expected);
  });
}

TEST(Whole, ALossMayUseAUnitsInnerValue) {
  expect_plain_gradients(5, [](SideOutput& model, const Tensor& x) {
    model(x);
    sum(model.hidden).backward();
  });
  expect_plain_gradients(7, [](SideOutput& model, const Tensor& x) {
    const Tensor output = model(x);
    const Tensor first = model.hidden;
    model(x * 2);
    (sum(output) + sum(first * model.hidden)).backward();
  });
  expect_plain_gradients(5, [](SideOutput& model, const Tensor& x) {
    model.finish = [](const Tensor& y) { return argmax(y); };
    model(x);
    sum(model.hidden).backward();
  });
}

TEST(Whole, AUnitMayGiveAnotherFloatType) {
  expect_plain_gradients(7, [](SideOutput& model, const Tensor& x) {
    model.finish = [](const Tensor& y) { return y.to(DType::BFloat16); };
    sum(model(x).to(DType::Float32)).backward();
  });
}

Tensor squared_norm(const std::vector<Tensor>& parameters) {
  return with_whole(parameters, [&] {
    Tensor total = zeros({}, DType::Float32, parameters.front().device());
    for (const Tensor& parameter : parameters) total = total + sum(parameter * parameter);
    return total;
  });
}

TEST(Whole, AWeightPenaltyGetsItsGradient) {
  expect_plain_gradients(7, [](SideOutput& model, const Tensor& x) {
    const Tensor before = squared_norm({model.parameters()[1]});
    const Tensor loss = sum(model(x));
    (loss + before + squared_norm(model.parameters())).backward();
  });
  on_ranks(2, [](Communicator& world) {
    DistributedDataParallel first(mlp({4, 3}), world, {.shard = Shard::Full});
    DistributedDataParallel second(mlp({3, 2}), world, {.shard = Shard::Full});
    const std::vector mixed = {first.parameters()[0], ones({2}).set_requires_grad(),
                               second.parameters()[1], first.parameters()[1]};
    squared_norm(mixed).backward();
    for (const Tensor& parameter : mixed) {
      EXPECT_EQ(bits(parameter.whole_grad()), bits(parameter.whole() * 2));
    }
    expect_error(InvalidState, {"0.weight", "with_whole"}, [&] { sum(mixed[0]); });
    expect_error(InvalidArgument, {"empty function"}, [&] { with_whole(mixed, {}); });
  });
}

TEST(Whole, BackwardInsideTheBodyIsExplained) {
  on_ranks(2, [](Communicator& world) {
    DistributedDataParallel model(mlp({4, 3}), world, {.shard = Shard::Full});
    const Tensor weight = model.parameters()[0];
    expect_error(world.is_main() ? InvalidState : Aborted, {"backward() ran inside with_whole"},
                 [&] {
                   with_whole({weight}, [&] {
                     world.is_main() ? sum(weight).backward() : world.barrier();
                     return Tensor();
                   });
                 });
  });
}

TEST(Whole, APenaltyOnTheCopyGetsAWarning) {
  on_ranks(2, [](Communicator& world) {
    DistributedDataParallel model(mlp({4, 3}), world, {.shard = Shard::Full});
    const Tensor copy = model.parameters()[0].whole();
    const auto penalise = [&](const Tensor& weight) {
      return warnings_of([&] { (sum(model(ones({4}))) + sum(weight * weight)).backward(); });
    };
    EXPECT_EQ(warnings_of([&] { sum(copy * copy).item(); }), "");
    EXPECT_EQ(penalise(copy.detach()), "");
    EXPECT_THAT(penalise(copy), HasSubstr("with_whole"));
    expect_error(InvalidState, {"with_whole"}, [&] { sum(copy * copy).backward(); });
  });
}

TEST(Whole, APenaltyThatIsAddedUpInPlaceGetsAWarning) {
  on_ranks(2, [](Communicator& world) {
    DistributedDataParallel model(mlp({4, 3}), world, {.shard = Shard::Full});
    const Tensor penalty = zeros({});
    for (const Tensor& parameter : model.parameters()) penalty.add_(sum(abs(parameter.whole())));
    EXPECT_THAT(warnings_of([&] { (sum(model(ones({4}))) + penalty).backward(); }),
                HasSubstr("with_whole"));
  });
}

}  // namespace
}  // namespace tutti::test
