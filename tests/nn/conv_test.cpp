// Convolution, pooling and BatchNorm2d, against plain loops and finite differences.
#include <cmath>

#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;
using enum ErrorKind;
using ::testing::Each;
using ::testing::ElementsAre;

struct Geometry {
  Shape images;
  Size2d kernel;
  Size2d stride = 1;
  Size2d padding = 0;
  std::int64_t filters = 3;

  Shape output(std::int64_t channels) const {
    return {images[0], channels,
            (images[2] + 2 * padding.height - kernel.height) / stride.height + 1,
            (images[3] + 2 * padding.width - kernel.width) / stride.width + 1};
  }

  /// Calls `use(output, input, tap)` for each tap inside a plane, with row-major positions.
  template <class Use>
  void for_each_tap(const Use& use) const {
    const Shape out = output(1);
    for (std::int64_t at = 0; at < out[2] * out[3]; ++at) {
      for (std::int64_t tap = 0; tap < kernel.height * kernel.width; ++tap) {
        const std::int64_t y = at / out[3] * stride.height - padding.height + tap / kernel.width;
        const std::int64_t x = at % out[3] * stride.width - padding.width + tap % kernel.width;
        if (y >= 0 && y < images[2] && x >= 0 && x < images[3]) use(at, y * images[3] + x, tap);
      }
    }
  }
};

/// The elements of a tensor [a, b, ...] as planes, with a gradient.
struct Planes {
  explicit Planes(const Tensor& x)
      : shape(x.shape()), value(x.to_vector<double>()), gradient(value.size()) {}

  std::int64_t at(std::int64_t a, std::int64_t b, std::int64_t position) const {
    return (a * shape[1] + b) * shape[2] * shape[3] + position;
  }

  Shape shape;
  std::vector<double> value;
  std::vector<double> gradient;
};

Planes result_with_gradient(const Shape& shape, const Tensor& gradient) {
  Planes result(zeros(shape));
  result.gradient = gradient.to_vector<double>();
  return result;
}

void check_convolution(const Geometry& g) {
  SCOPED_TRACE(::testing::PrintToString(g.images));
  const std::int64_t channels = g.images[1];
  const Tensor x = values(g.images, 1).set_requires_grad();
  const Tensor weight =
      values({g.filters, channels, g.kernel.height, g.kernel.width}, 2).set_requires_grad();
  const Tensor y = conv2d(x, weight, {}, {g.stride, g.padding});
  const Tensor gradient = values(g.output(g.filters), 3);
  y.backward(gradient);

  Planes in(x);
  Planes filters(weight);
  Planes out = result_with_gradient(gradient.shape(), gradient);
  g.for_each_tap([&](std::int64_t output, std::int64_t input, std::int64_t tap) {
    for (std::int64_t n = 0; n < g.images[0]; ++n) {
      for (std::int64_t f = 0; f < g.filters; ++f) {
        for (std::int64_t c = 0; c < channels; ++c) {
          const std::int64_t o = out.at(n, f, output);
          const std::int64_t i = in.at(n, c, input);
          const std::int64_t w = filters.at(f, c, tap);
          out.value[o] += in.value[i] * filters.value[w];
          in.gradient[i] += out.gradient[o] * filters.value[w];
          filters.gradient[w] += out.gradient[o] * in.value[i];
        }
      }
    }
  });
  EXPECT_TRUE(is_close(y, tensor(out.value, out.shape)));
  EXPECT_TRUE(is_close(x.grad(), tensor(in.gradient, in.shape)));
  EXPECT_TRUE(is_close(weight.grad(), tensor(filters.gradient, filters.shape)));
}

void check_pooling(const Geometry& g, bool takes_maximum) {
  SCOPED_TRACE(::testing::PrintToString(g.images));
  // Negative, so that padding would win; and few, so that there are ties.
  const Tensor x =
      values(g.images, 1, -9, -1).to(DType::Int32).to(DType::Float32).set_requires_grad();
  const Tensor y = (takes_maximum ? max_pool2d : avg_pool2d)(x, g.kernel, {g.stride, g.padding});
  const Tensor gradient = values(g.output(g.images[1]), 3);
  y.backward(gradient);

  Planes in(x);
  Planes out = result_with_gradient(gradient.shape(), gradient);
  const auto area = static_cast<double>(g.kernel.height * g.kernel.width);
  std::map<std::int64_t, std::int64_t> largest;
  for (std::int64_t plane = 0; plane < g.images[0] * g.images[1]; ++plane) {
    g.for_each_tap([&](std::int64_t output, std::int64_t input, std::int64_t /*tap*/) {
      const std::int64_t o = out.at(0, plane, output);
      const std::int64_t i = in.at(0, plane, input);
      if (!takes_maximum) {
        out.value[o] += in.value[i] / area;
        in.gradient[i] += out.gradient[o] / area;
      } else if (!largest.contains(o) || in.value[i] > in.value[largest[o]]) {
        largest[o] = i;
      }
    });
  }
  for (const auto& [o, i] : largest) {
    out.value[o] = in.value[i];
    in.gradient[i] += out.gradient[o];
  }
  EXPECT_TRUE(is_close(y, tensor(out.value, out.shape)));
  EXPECT_TRUE(is_close(x.grad(), tensor(in.gradient, in.shape)));
}

TEST(Conv2d, MatchesPlainLoops) {
  const Geometry cases[] = {
      {{2, 3, 5, 11}, 3, 1, 1},
      {{2, 2, 6, 7}, 3},
      {{3, 4, 2, 5}, 1},
      {{2, 1, 9, 21}, {2, 5}, {3, 2}, {1, 2}},
      {{1, 2, 7, 6}, {1, 3}, {2, 1}, {0, 1}},
      {{1, 2, 8, 8}, 2, 3},           // It skips inputs.
      {{2, 2, 1, 2}, 5, 1, 2},        // Some taps see only padding,
      {{1, 1, 2, 3}, 2, 1, 4},        // and here some outputs.
      {{1, 1, 3, 4}, {3, 4}},         // One output.
      {{37, 16, 4, 5}, 3, 1, 1, 7},   // Pieces of several images, and a shorter last one.
      {{2, 24, 31, 23}, 3, 1, 1, 2},  // Bands of rows,
      {{1, 10, 61, 45}, 5, 2, 2, 2},  // also with a stride.
  };
  for (const Geometry& geometry : cases) check_convolution(geometry);
}

TEST(Pooling, MatchesPlainLoops) {
  const Geometry cases[] = {
      {{2, 3, 4, 6}, 2, 2},      {{1, 2, 5, 15}, 2, 2},   {{2, 1, 6, 38}, 2, 2},
      {{1, 2, 5, 6}, 2, 2, 1},   {{2, 2, 7, 9}, 3, 2, 1}, {{1, 2, 6, 7}, {2, 3}, {1, 4}, {1, 0}},
      {{2, 3, 4, 5}, {4, 5}, 1}, {{1, 1, 1, 1}, 3, 1, 1},
  };
  for (const Geometry& geometry : cases) {
    check_pooling(geometry, true);
    check_pooling(geometry, false);
  }
}

TEST(Pooling, TheMaximumKeepsANanAndRoutesItsGradient) {
  for (const std::int64_t stride : {1, 2}) {
    const Tensor x =
        tensor({1, NAN, 3, 2, -INFINITY, -INFINITY, -INFINITY, -INFINITY}, {1, 2, 2, 2});
    const Tensor y = max_pool2d(x.set_requires_grad(), 2, {.stride = stride});
    EXPECT_THAT(y.to_vector(), ElementsAre(::testing::IsNan(), -INFINITY));
    y.backward(tensor({INFINITY, 5}, y.shape()));
    EXPECT_THAT(x.grad().to_vector(), ElementsAre(0, INFINITY, 0, 0, 5, 0, 0, 0));
  }
}

TEST(Conv2d, AnInfinityReachesOnlyItsNeighbours) {
  // At the end of a row, where a run of the unfolded image passes on to the next row.
  const Tensor spike = tensor({0, 0, INFINITY, 0, 0, 0}, {1, 1, 2, 3}).set_requires_grad();
  const Tensor y = conv2d(spike, ones({1, 1, 3, 3}), {}, {.padding = 1});
  y.backward(spike.detach());
  for (const Tensor& result : {y, spike.grad()}) {
    EXPECT_THAT(result.to_vector(), ElementsAre(0, INFINITY, INFINITY, 0, INFINITY, INFINITY));
  }
}

TEST(BatchNorm2d, NormalisesEachChannelEvenFarFromZero) {
  const Tensor x = values({3, 2, 5, 7}, 1) + tensor({1000, -3}, {2, 1, 1});
  BatchNorm2d layer(2, {.momentum = 1});
  const Tensor trained = layer(x);
  layer.eval();
  const Tensor evaluated = layer(x);
  for (const int channel : {0, 1}) {
    const std::vector<double> all = x.select(1, channel).to_vector<double>();
    const auto count = static_cast<double>(all.size());
    double centre = 0;
    double squares = 0;
    for (const double value : all) centre += value / count;
    for (const double value : all) squares += (value - centre) * (value - centre);
    const Tensor centred = x.select(1, channel) - static_cast<float>(centre);
    const auto normalised = [&](double variance) {
      return centred / static_cast<float>(std::sqrt(variance + 1e-5));
    };
    EXPECT_TRUE(is_close(trained.select(1, channel), normalised(squares / count), 3e-4F));
    EXPECT_TRUE(is_close(evaluated.select(1, channel), normalised(squares / (count - 1)), 3e-4F));
  }
  EXPECT_EQ(layer.num_batches_tracked.item(), 1);
}

Tensor through_evaluating_norm(const std::vector<Tensor>& x) {
  BatchNorm2d layer(2);
  layer.running_mean.fill_(0.3);
  layer.running_var.fill_(2);
  layer.eval();
  return through(layer, x);
}

TEST(Images, GradientsMatchFiniteDifferences) {
  const GradientCase cases[] = {
      {"conv2d",
       {{2, 2, 4, 3}, {3, 2, 2, 3}, {3}},
       [](auto& x) { return conv2d(x[0], x[1], x[2], {.stride = {2, 1}, .padding = 1}); }},
      {"conv2d of strided operands",
       {{1, 2, 3, 4}, {2, 2, 2, 2}},
       [](auto& x) { return conv2d(x[0].transpose(2, 3), x[1].transpose(0, 1)).transpose(1, 3); }},
      {"conv2d with itself", {{2, 2, 2, 2}}, [](auto& x) { return conv2d(x[0], x[0]); }},
      {"max_pool2d",
       {{1, 2, 4, 5}},
       [](auto& x) { return max_pool2d(x[0].transpose(2, 3), 3, {.stride = 2, .padding = 1}); }},
      {"avg_pool2d",
       {{1, 2, 4, 5}},
       [](auto& x) { return avg_pool2d(x[0].transpose(2, 3), 3, {.stride = 2, .padding = 1}); }},
      {"BatchNorm2d", {{2, 2, 3, 6}, {2}, {2}}, [](auto& x) { return through(BatchNorm2d(2), x); }},
      {"BatchNorm2d with parameters that broadcast",
       {{2, 2, 1, 3}, {1, 2}, {}},
       [](auto& x) { return through(BatchNorm2d(2), x); }},
      {"BatchNorm2d in evaluation", {{2, 2, 1, 3}, {2}, {2}}, through_evaluating_norm},
      {"Flatten", {{2, 3, 2}}, [](auto& x) { return Flatten()(x[0].transpose(1, 2)); }},
  };
  for (const GradientCase& op : cases) check_against_finite_differences(op);
}

TEST(Images, EmptyBatchesGiveZeroGradients) {
  Sequential model;
  model.add<Conv2d>(2, 3, 3);
  model.add<BatchNorm2d>(3)->eval();
  model.add<MaxPool2d>(2);
  model.add<AvgPool2d>(2);
  model.add<Flatten>();
  const Tensor x = zeros({0, 2, 10, 6}).set_requires_grad();
  const Tensor y = model(x);
  EXPECT_EQ(y.shape(), (Shape{0, 6}));
  sum(y).backward();
  EXPECT_EQ(x.grad().shape(), x.shape());
  for (const Tensor& parameter : model.parameters())
    EXPECT_THAT(parameter.grad().to_vector(), Each(0));
  EXPECT_THAT(conv2d(zeros({1, 0, 1, 2}), zeros({1, 0, 1, 1}), full({1}, 7)).to_vector(),
              ElementsAre(7, 7));
}

TEST(Images, FlattenMergesTheGivenDimensions) {
  const Tensor x = zeros({2, 3, 4, 5});
  EXPECT_EQ(Flatten()(x).shape(), (Shape{2, 60}));
  EXPECT_EQ(Flatten(0, -2)(x).shape(), (Shape{24, 5}));
  expect_error(InvalidArgument, {"Flatten(2, 1)"}, [&] { Flatten(2, 1)(x); });
}

TEST(Images, BadShapesAreRefused) {
  const Tensor x = zeros({1, 2, 4, 4});
  const Tensor weight = zeros({3, 2, 3, 3});
  const auto refused = [](const char* text, const std::function<void()>& call) {
    expect_error(InvalidArgument, {text}, call);
  };
  refused("[batch, channels, height, width]", [&] { conv2d(x.select(0, 0), weight); });
  refused("[out channels, channels, height, width]", [&] { conv2d(x, zeros({3, 2})); });
  refused("[batch, 2, height, width]", [&] { conv2d(zeros({1, 5, 4, 4}), weight); });
  refused("bias [2]", [&] { conv2d(x, weight, zeros({2})); });
  refused("Float32", [&] { conv2d(x.to(DType::UInt8), weight); });
  refused("kernel of 3 x 3", [&] { conv2d(zeros({1, 2, 4, 2}), weight, {}, {.stride = 2}); });
  refused("stride from 1", [&] { conv2d(x, weight, {}, {.stride = {1, 0}}); });
  refused("padding from 0", [&] { Conv2d(1, 1, 3, {.padding = -1}); });
  refused("kernel size from 1", [&] { MaxPool2d(0); });
  refused("half the kernel", [&] { AvgPool2d(3, {.padding = {0, 2}}); });
  refused("kernel of 5 x 5", [&] { max_pool2d(x, 5); });
  refused("pixels", [&] { avg_pool2d(zeros({1, 1, 0, 4}), 2, {.padding = 1}); });
  refused("pixels", [&] { max_pool2d(zeros({1}).expand({1, 1, 1 << 16, 1 << 16}), 2); });
  refused("[batch, 3, height, width]", [&] { BatchNorm2d(3)(x); });
  refused("BatchNorm2d cannot train on one", [&] { BatchNorm2d(2)(zeros({1, 2, 1, 1})); });
  refused("broadcast [5]", [&] { through(BatchNorm2d(2), {x, zeros({2}), zeros({5})}); });
}

TEST(Images, AnOverwrittenInputNeverGivesAWrongGradient) {
  const auto weight_gradient = [](Module&& layer, bool overwrites) {
    const Tensor x = values({2, 1, 3, 3}, 1);
    const Tensor y = layer(x);
    if (overwrites) x.view().as<float>()[0] = 7;
    y.backward(values(y.shape(), 2));
    return bits(layer.parameters()[0].grad());
  };
  expect_error(InvalidState, {"changed in place"}, [&] { weight_gradient(Conv2d(1, 1, 2), true); });
  EXPECT_EQ(weight_gradient(BatchNorm2d(1), true), weight_gradient(BatchNorm2d(1), false));
}

}  // namespace
}  // namespace tutti::test
