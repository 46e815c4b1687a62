// What the tests of tutti::nn share.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <tutti/nn.h>

#include "tests/support/errors.h"
#include "tests/support/ranks.h"

namespace tutti::test {

/// The rank's GPU if TUTTI_TEST_DEVICE is "cuda", else the CPU.
Device device_of(const Communicator& world);

/// Distinct values from [low, high) that depend only on the arguments.
nn::Tensor values(nn::Shape shape, std::uint32_t seed, float low = -1, float high = 1);
nn::Tensor integers(const std::vector<std::int64_t>& elements, nn::Shape shape);
/// `count` integers below `limit`.
nn::Tensor labels(std::int64_t count, std::uint32_t seed, std::int64_t limit);

/// Whether no element is further off than `tolerance` times the largest expected magnitude.
::testing::AssertionResult is_close(const nn::Tensor& actual, const nn::Tensor& expected,
                                    float tolerance = 1e-5F);

/// A function of float32 tensors with these shapes.
struct GradientCase {
  const char* name;
  std::vector<nn::Shape> shapes;
  std::function<nn::Tensor(const std::vector<nn::Tensor>&)> function;
  bool needs_positive = false;
};

/// Expects the gradient of each input to match central differences.
void check_against_finite_differences(const GradientCase& op);

/// Runs a layer on `x[0]`, with `x[1]` and `x[2]` as its weight and bias.
template <class Layer>
nn::Tensor through(Layer&& layer, const std::vector<nn::Tensor>& x) {
  layer.weight = x[1];
  layer.bias = x[2];
  return layer(x[0]);
}

/// A copy of some state, by name, to be compared bit for bit.
using Snapshot = std::map<std::string, std::vector<std::uint32_t>>;
std::vector<std::uint32_t> bits(const nn::Tensor& tensor);
Snapshot snapshot(const std::vector<nn::StateEntry>& entries);
Snapshot snapshot(const nn::Module& model, const nn::Optimizer& optimizer);

/// Linear layers of these widths with ReLU between them, drawn from `seed`.
std::shared_ptr<nn::Sequential> mlp(const std::vector<std::int64_t>& widths,
                                    std::uint64_t seed = 0);

/// A trunk and two heads, of which each pass uses one.
class TwoHeads : public nn::Module {
 public:
  TwoHeads(std::int64_t features, std::int64_t hidden, std::int64_t classes);
  nn::Tensor run(const nn::Tensor& input, std::size_t head);

 private:
  std::shared_ptr<nn::Linear> trunk_;
  std::shared_ptr<nn::Sequential> heads_;
};

}  // namespace tutti::test
