// Passes that state their weight.
#include <cmath>

#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;

/// One weight, whose gradient for a sample is that sample.
class Scaler {
 public:
  explicit Scaler(const Communicator& world, const DdpOptions& options = {})
      : device_(device_of(world)), model(make_layer(device_), world, options) {}

  Tensor loss(const std::vector<float>& samples) {
    return mean(model(tensor(samples, {std::ssize(samples), 1}, device_)));
  }
  void pass(const std::vector<float>& samples) {
    model.backward(loss(samples), static_cast<double>(samples.size()));
  }
  void local_pass(const std::vector<float>& samples) {
    const auto accumulating = model.no_sync();
    pass(samples);
  }
  float take_gradient() {
    const float gradient = model.parameters()[0].whole_grad().item();
    model.zero_grad();
    return gradient;
  }

 private:
  static std::shared_ptr<Module> make_layer(Device device) {
    auto layer = std::make_shared<Linear>(1, 1, false);
    layer->to(device);
    return layer;
  }

  Device device_;

 public:
  DistributedDataParallel model;
};

using Samples = std::vector<float>;

TEST(WeightedPasses, GiveTheMeanOverAllSamples) {
  on_ranks(2, [](Communicator& world) {
    const bool is_first = world.is_main();
    for (const Shard shard : {Shard::None, Shard::Optimizer, Shard::Full}) {
      Scaler scaler(world, {.shard = shard});
      scaler.pass(is_first ? Samples{4} : Samples{0, 0, 0});
      EXPECT_EQ(scaler.take_gradient(), 1);

      scaler.local_pass({100, 100, 100});
      scaler.model.zero_grad();
      scaler.local_pass(is_first ? Samples{8, 16} : Samples{});
      scaler.pass(is_first ? Samples{24, 0} : Samples{0, 0, 4, 4});
      EXPECT_EQ(scaler.take_gradient(), 7);

      scaler.pass({});
      EXPECT_EQ(scaler.take_gradient(), 0);

      scaler.loss(is_first ? Samples{4} : Samples{0, 0, 0}).backward();
      EXPECT_EQ(scaler.take_gradient(), 2);
    }
  });
}

TEST(WeightedPasses, AWeightOfZeroCountsForNothingEvenIfTheGradientIsNan) {
  on_ranks(2, [](Communicator& world) {
    for (const Shard shard : {Shard::None, Shard::Optimizer, Shard::Full}) {
      Scaler scaler(world, {.shard = shard});
      // A mean over the samples that a mask keeps.
      const auto masked_pass = [&](float kept) {
        scaler.model.backward(scaler.loss({4}) * kept / kept, kept);
      };
      masked_pass(world.is_main() ? 1 : 0);
      EXPECT_EQ(scaler.take_gradient(), 4);

      scaler.local_pass({6});
      masked_pass(0);
      EXPECT_EQ(scaler.take_gradient(), 6);
    }
  });
}

TEST(WeightedPasses, ReachNeitherHooksNorOtherTensorsNorCompression) {
  on_ranks(2, [](Communicator& world) {
    for (const Shard shard : {Shard::None, Shard::Optimizer, Shard::Full}) {
      Scaler scaler(world, {.shard = shard, .compression = DType::Float16});
      scaler.model.parameters()[0].register_hook(
          [](const Tensor& gradient) { return clamp(gradient, 0, 8); });
      const Tensor outside = ones({}, DType::Float32, device_of(world)).set_requires_grad();
      {
        const auto accumulating = scaler.model.no_sync();
        scaler.model.backward(scaler.loss({100}) + outside, 1 << 20);
      }
      scaler.model.backward(scaler.loss({4}) + outside, world.is_main() ? 6 << 20 : 0);
      EXPECT_EQ(scaler.take_gradient(), 5);
      EXPECT_EQ(outside.grad().item(), 2);
    }
  });
}

TEST(WeightedPasses, CountOnlyTheRanksThatAreLeftInAJoin) {
  on_ranks(3, [](Communicator& world) {
    Scaler scaler(world);
    SGD optimizer(scaler.model.parameters());
    const std::vector<Samples> batches[] = {{{8}}, {{0}, {6}}, {{0, 0}, {0, 3}, {5}}};
    Samples gradients;
    scaler.model.join(optimizer, [&] {
      for (const Samples& batch : batches[world.rank()]) {
        scaler.pass(batch);
        gradients.push_back(scaler.take_gradient());
      }
    });
    const Samples expected = {2, 3, 5};
    ASSERT_EQ(gradients.size(), world.rank() + 1);
    for (std::size_t step = 0; step < gradients.size(); ++step)
      EXPECT_FLOAT_EQ(gradients[step], expected[step]);
  });
}

TEST(WeightedPasses, GiveTheSameBitsOnVirtualRanks) {
  on_ranks(3, [](Communicator& world) {
    const auto gradient_on = [](const Communicator& group, const DdpOptions& options) {
      Scaler scaler(group, options);
      for (const int rank : scaler.model.local_ranks()) {
        scaler.model.backward(scaler.loss({0.3F * static_cast<float>(rank + 1)}), 0.1 + rank / 7.0);
      }
      return scaler.take_gradient();
    };
    const float expected = gradient_on(world, {});
    EXPECT_NEAR(expected,
                (0.3 * 0.1 + 0.6 * (0.1 + 1 / 7.0) + 0.9 * (0.1 + 2 / 7.0)) / (0.3 + 3 / 7.0),
                1e-6);
    const Communicator fewer = world.split(world.rank() / 2, 0);
    for (const Shard shard : {Shard::None, Shard::Optimizer, Shard::Full}) {
      EXPECT_EQ(gradient_on(fewer, {.shard = shard, .virtual_ranks = 3}), expected);
    }
  });
}

TEST(WeightedPasses, MisuseIsAnError) {
  on_ranks(1, [](Communicator& world) {
    Scaler scaler(world);
    for (const double weight : {-1.0, std::nan(""), 1e300}) {
      expect_error(InvalidArgument, {"weight of a pass"},
                   [&] { scaler.model.backward(scaler.loss({1}), weight); });
    }
    expect_error(InvalidState, {"does not depend on the model"},
                 [&] { scaler.model.backward(ones({}).set_requires_grad(), 1); });
    scaler.local_pass({1});
    expect_error(InvalidState, {"only some passes"}, [&] { scaler.loss({1}).backward(); });
    scaler.pass({3});
    expect_error(InvalidState, {"zero_grad()", "no_sync()"}, [&] { scaler.pass({1}); });
    EXPECT_EQ(scaler.take_gradient(), 2);

    Scaler in_turns(world, {.virtual_ranks = 2});
    in_turns.pass({1, 1});
    in_turns.local_pass({1});
    in_turns.model.zero_grad();
    expect_error(InvalidState, {"only some passes"}, [&] { in_turns.loss({1}).backward(); });
  });
}

}  // namespace
}  // namespace tutti::test
