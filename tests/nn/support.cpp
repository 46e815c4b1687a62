#include "tests/nn/support.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "core/base/environment.h"

namespace tutti::test {
namespace {

/// Values that are further from zero, and from each other, than a finite difference reaches.
nn::Tensor spaced_values(const nn::Shape& shape, int seed, bool positive) {
  nn::Tensor result = nn::empty(shape);
  int index = seed * 5;
  for (float& value : result.view().as<float>()) {
    const float magnitude = 0.4F + 0.03F * static_cast<float>(++index * 17 % 41);
    value = positive || index % 3 != 0 ? magnitude : -magnitude;
  }
  return result;
}

}  // namespace

Device device_of(const Communicator& world) {
  if (detail::env_text("TUTTI_TEST_DEVICE") != "cuda") return Device::cpu();
  EXPECT_FALSE(world.device().is_cpu()) << "TUTTI_TEST_DEVICE is cuda, but the rank has no GPU";
  return world.device();
}

nn::Tensor values(nn::Shape shape, std::uint32_t seed, float low, float high) {
  nn::Tensor result = nn::empty(std::move(shape));
  std::mt19937 generator(seed);
  fill_uniform(result.view().as<float>(), low, high, generator);
  return result;
}

nn::Tensor integers(const std::vector<std::int64_t>& elements, nn::Shape shape) {
  return nn::tensor(elements, std::move(shape));
}

nn::Tensor labels(std::int64_t count, std::uint32_t seed, std::int64_t limit) {
  return values({count}, seed, 0, static_cast<float>(limit) - 0.01F).to(DType::Int64);
}

::testing::AssertionResult is_close(const nn::Tensor& actual, const nn::Tensor& expected,
                                    float tolerance) {
  if (!actual.defined() || actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure() << to_string(actual) << " is not " << to_string(expected);
  }
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  double largest = 0;
  for (const double value : wanted) largest = std::max(largest, std::abs(value));
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (!(std::abs(got[i] - wanted[i]) <= tolerance * largest)) {
      return ::testing::AssertionFailure()
             << "element " << i << " is " << got[i] << ", not " << wanted[i];
    }
  }
  return ::testing::AssertionSuccess();
}

void check_against_finite_differences(const GradientCase& op) {
  constexpr float kStep = 0.005F;
  std::vector<nn::Tensor> inputs;
  for (const nn::Shape& shape : op.shapes) {
    inputs.push_back(spaced_values(shape, static_cast<int>(inputs.size()), op.needs_positive));
    inputs.back().set_requires_grad();
  }
  const nn::Tensor output = op.function(inputs);
  const nn::Tensor weights = values(output.shape(), 9, 0.5F, 2);
  output.backward(weights);

  const nn::NoGrad no_grad;
  for (const nn::Tensor& input : inputs) {
    std::vector<float> slopes;
    for (float& element : input.view().as<float>()) {
      const float original = element;
      element = original + kStep;
      const nn::Tensor above = op.function(inputs).clone();
      element = original - kStep;
      slopes.push_back(sum((above - op.function(inputs)) * weights).item() / (2 * kStep));
      element = original;
    }
    EXPECT_TRUE(is_close(input.grad(), nn::tensor(slopes, input.shape()), 2e-3F)) << op.name;
  }
}

std::vector<std::uint32_t> bits(const nn::Tensor& tensor) {
  const nn::Tensor local = tensor.detach().to(Device::cpu()).contiguous();
  const View view = local.view();
  std::vector<std::uint32_t> words((view.size_bytes() + 3) / 4);
  if (!words.empty()) std::memcpy(words.data(), view.data(), view.size_bytes());
  return words;
}

Snapshot snapshot(const std::vector<nn::StateEntry>& entries) {
  Snapshot copy;
  for (const nn::StateEntry& entry : entries) copy[entry.name] = bits(entry.read());
  return copy;
}

Snapshot snapshot(const nn::Module& model, const nn::Optimizer& optimizer) {
  Snapshot copy = snapshot(model.state());
  copy.merge(snapshot(optimizer.state(model)));
  return copy;
}

std::shared_ptr<nn::Sequential> mlp(const std::vector<std::int64_t>& widths, std::uint64_t seed) {
  manual_seed(seed);
  auto model = std::make_shared<nn::Sequential>();
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    if (layer > 1) model->add<nn::ReLU>();
    model->add<nn::Linear>(widths[layer - 1], widths[layer]);
  }
  return model;
}

TwoHeads::TwoHeads(std::int64_t features, std::int64_t hidden, std::int64_t classes)
    : trunk_(register_module("trunk", std::make_shared<nn::Linear>(features, hidden))),
      heads_(register_module("heads", std::make_shared<nn::Sequential>())) {
  heads_->add<nn::Linear>(hidden, classes);
  heads_->add<nn::Linear>(hidden, classes);
}

nn::Tensor TwoHeads::run(const nn::Tensor& input, std::size_t head) {
  return call([&] { return (*heads_)[head](relu((*trunk_)(input))); });
}

}  // namespace tutti::test
