// Operations on each element by itself.
#include <tutti/nn/ops.h>
#include <tutti/random.h>

#include "nn/autograd/graph.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

/// `derive(gradient, input, result)` gives the gradient of the input.
using Derivative = std::function<Tensor(const Tensor&, const Tensor&, const Tensor&)>;

Tensor unary(MapOp op, const Tensor& x, float scalar, Derivative derive) {
  const Tensor y = map(op, x, scalar);
  return record(y, {x}, [x, y = y.detach(), derive = std::move(derive)](const Tensor& gradient) {
    return std::vector{derive(gradient, x, y)};
  });
}

Derivative from_input(MapOp op) {
  return [op](const Tensor& g, const Tensor& x, const Tensor&) { return map(op, g, x); };
}

Derivative from_result(MapOp op) {
  return [op](const Tensor& g, const Tensor&, const Tensor& y) { return map(op, g, y); };
}

Derivative with_scalar(MapOp op, float scalar) {
  return [=](const Tensor& g, const Tensor&, const Tensor&) { return map(op, g, scalar); };
}

/// Gives one input's gradient, in the shape of the result.
using Partial = Tensor (*)(const Tensor& gradient, const Tensor& a, const Tensor& b);

Tensor unchanged(const Tensor& gradient, const Tensor&, const Tensor&) { return gradient; }

Tensor binary(MapOp op, const Tensor& a, const Tensor& b, Partial by_a, Partial by_b) {
  return record(map(op, a, b), {a, b}, [=](const Tensor& gradient) {
    return std::vector{a.requires_grad() ? sum_to(by_a(gradient, a, b), a.shape()) : Tensor(),
                       b.requires_grad() ? sum_to(by_b(gradient, a, b), b.shape()) : Tensor()};
  });
}

Tensor mask(const Tensor& x, std::uint64_t key, float probability) {
  check_floats(x);
  const Tensor in = dense(x);
  Tensor out = empty(x.shape(), DType::Float32, x.device());
  const float scale = probability < 1 ? 1 / (1 - probability) : 0;
  kernels(x.device())
      .run(RandomMask{x.numel(), data_of(out), data_of(in), key, probability, scale});
  return out;
}

}  // namespace

Tensor operator+(const Tensor& a, const Tensor& b) {
  return binary(MapOp::Add, a, b, unchanged, unchanged);
}

Tensor operator-(const Tensor& a, const Tensor& b) {
  return binary(MapOp::Subtract, a, b, unchanged, [](auto& g, auto&, auto&) { return -g; });
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  return binary(
      MapOp::Multiply, a, b, [](auto& g, auto&, auto& right) { return g * right; },
      [](auto& g, auto& left, auto&) { return g * left; });
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  return binary(
      MapOp::Divide, a, b, [](auto& g, auto&, auto& right) { return g / right; },
      [](auto& g, auto& left, auto& right) { return -g * (left / right / right); });
}

Tensor operator+(const Tensor& a, float b) { return unary(MapOp::AddScalar, a, b, unchanged); }

Tensor operator*(const Tensor& a, float b) {
  return unary(MapOp::MultiplyScalar, a, b, with_scalar(MapOp::MultiplyScalar, b));
}

Tensor operator/(const Tensor& a, float b) {
  return unary(MapOp::DivideByScalar, a, b, with_scalar(MapOp::DivideByScalar, b));
}

Tensor operator/(float a, const Tensor& b) {
  return unary(MapOp::DivideScalar, b, a, [](auto& g, auto& x, auto& y) { return -g * (y / x); });
}

Tensor abs(const Tensor& x) { return unary(MapOp::Abs, x, 0, from_input(MapOp::AbsGrad)); }
Tensor exp(const Tensor& x) { return unary(MapOp::Exp, x, 0, from_result(MapOp::Multiply)); }
Tensor log(const Tensor& x) { return unary(MapOp::Log, x, 0, from_input(MapOp::Divide)); }
Tensor relu(const Tensor& x) { return unary(MapOp::Relu, x, 0, from_result(MapOp::ReluGrad)); }
Tensor gelu(const Tensor& x) { return unary(MapOp::Gelu, x, 0, from_input(MapOp::GeluGrad)); }
Tensor tanh(const Tensor& x) { return unary(MapOp::Tanh, x, 0, from_result(MapOp::TanhGrad)); }

Tensor sigmoid(const Tensor& x) {
  return unary(MapOp::Sigmoid, x, 0, from_result(MapOp::SigmoidGrad));
}

Tensor sqrt(const Tensor& x) {
  return unary(MapOp::Sqrt, x, 0, [](auto& g, auto&, auto& y) { return g / (y * 2); });
}

Tensor pow(const Tensor& x, float exponent) {
  return unary(MapOp::Pow, x, exponent, [=](const Tensor& g, const Tensor& base, const Tensor&) {
    return exponent == 0 ? g * 0 : g * (pow(base, exponent - 1) * exponent);
  });
}

Tensor dropout(const Tensor& x, float probability) {
  if (!(probability >= 0 && probability <= 1)) {
    refuse("dropout takes a probability from 0 to 1, not {}", probability);
  }
  const std::uint64_t key = rank_random();
  return record(mask(x, key, probability), {x}, [=](const Tensor& gradient) {
    return std::vector{mask(gradient, key, probability)};
  });
}

}  // namespace tutti::nn
