// The GPU's kernels for convolution, pooling and batch normalisation, against the CPU's.
#include "nn/kernels/common/windows.h"
#include "tests/gpu/bench.h"
#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;

/// The output of a layer, and the gradients of its input and its parameters.
std::vector<Tensor> pass_through(Module&& layer, const Shape& shape, Device device) {
  layer.to(device);
  const Tensor x = values(shape, 1).to(device).set_requires_grad();
  const Tensor y = layer(x);
  y.backward(values(y.shape(), 2).to(device));
  std::vector<Tensor> results = {y, x.grad()};
  for (const Tensor& parameter : layer.parameters()) results.push_back(parameter.grad());
  return results;
}

TEST(GpuImages, UnfoldAndFold) {
  using nn::detail::Window;
  const Window windows[] = {
      {{9, 9, 3, 1, 1}, {11, 11, 3, 1, 1}},
      {{9, 4, 2, 3, 1}, {21, 11, 5, 2, 2}},
      {{9, 3, 3, 1, -2}, {11, 11, 3, 1, 1}},  // A band in the middle.
  };
  expect_same_as_cpu(kExact, [&](Bench& bench) {
    constexpr std::int64_t kPlanes = 5;
    for (const Window& window : windows) {
      const std::int64_t inputs = kPlanes * window.inputs();
      const std::int64_t columns = kPlanes * window.taps() * window.outputs();
      bench.run(nn::detail::Unfold{columns, window, bench.floats(columns), bench.floats(inputs)});
      bench.run(nn::detail::Fold{inputs, window, bench.floats(inputs),
                                 bench.put(random_floats(columns, 1))});
    }
  });
}

TEST(GpuImages, Convolution) {
  expect_same_tensors_as_cpu(1e-5F, [](Device device) {
    manual_seed(1);
    return pass_through(Conv2d(3, 4, {3, 2}, {.stride = {1, 2}, .padding = 1}), {5, 3, 9, 8},
                        device);
  });
}

TEST(GpuImages, Pooling) {
  for (const Pool2dOptions& options : {Pool2dOptions{}, {.stride = {1, 2}, .padding = 1}}) {
    for (const int size : {2, 3}) {
      expect_same_tensors_as_cpu(kExact, [&](Device device) {
        return pass_through(MaxPool2d(size, options), {2, 3, 9, 21}, device);
      });
      expect_same_tensors_as_cpu(kExact, [&](Device device) {
        return pass_through(AvgPool2d(size, options), {2, 3, 9, 21}, device);
      });
    }
  }
}

TEST(GpuImages, BatchNorm) {
  for (const Shape& shape : {Shape{4, 19, 5, 7}, Shape{4, 19, 1, 1}}) {
    expect_same_tensors_as_cpu(
        kExact, [&](Device device) { return pass_through(BatchNorm2d(19), shape, device); });
  }
}

}  // namespace
}  // namespace tutti::test
