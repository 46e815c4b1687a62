// Operations on each element by itself.
#include <tutti/nn/ops.h>
#include <tutti/random.h>

#include "nn/autograd/graph.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

/// Gives one input's gradient, in the shape of the result, from that of the result and two values:
/// the two inputs, or the only input and the result.
struct Derivative {
  enum Reads { kNeither = 0, kFirst = 1, kSecond = 2, kBoth = 3 };

  Reads reads;
  std::function<Tensor(const Tensor& gradient, const Tensor& first, const Tensor& second)> of;
};

using enum Derivative::Reads;

Tensor read_if(int reads, Derivative::Reads which, const Tensor& value) {
  return (reads & which) != 0 ? value : Tensor();
}

Tensor unary(const Tensor& result, const Tensor& x, const Derivative& by_x) {
  const Tensor y = result.detach();
  return record(result, {x},
                [=](const Tensor& gradient) { return std::vector{by_x.of(gradient, x, y)}; },
                {read_if(by_x.reads, kFirst, x), read_if(by_x.reads, kSecond, y)});
}

Tensor unary(MapOp op, const Tensor& x, float scalar, const Derivative& by_x) {
  return unary(map(op, x, scalar), x, by_x);
}

Derivative from_input(MapOp op) {
  return {kFirst, [op](auto& g, auto& x, auto&) { return map(op, g, x); }};
}

Derivative from_result(MapOp op) {
  return {kSecond, [op](auto& g, auto&, auto& y) { return map(op, g, y); }};
}

Derivative with_scalar(MapOp op, float scalar) {
  return {kNeither, [=](auto& g, auto&, auto&) { return map(op, g, scalar); }};
}

Derivative unchanged() {
  return {kNeither, [](auto& g, auto&, auto&) { return g; }};
}

Tensor binary(MapOp op, const Tensor& a, const Tensor& b, const Derivative& by_a,
              const Derivative& by_b) {
  const Tensor result = map(op, a, b);
  const auto backward = [=, to_a = Edge(a), to_b = Edge(b)](const Tensor& gradient) {
    return std::vector{to_a ? sum_to(by_a.of(gradient, a, b), a.shape()) : Tensor(),
                       to_b ? sum_to(by_b.of(gradient, a, b), b.shape()) : Tensor()};
  };
  const int reads =
      (a.requires_grad() ? by_a.reads : kNeither) | (b.requires_grad() ? by_b.reads : kNeither);
  return record(result, {a, b}, backward, {read_if(reads, kFirst, a), read_if(reads, kSecond, b)});
}

/// The usual exponents need no logarithm.
Tensor power(const Tensor& x, float exponent) {
  if (exponent == 1) return map(MapOp::MultiplyScalar, x, 1);
  if (exponent == 2) return map(MapOp::Multiply, x, x);
  if (exponent == 3) return map(MapOp::Cube, x);
  if (exponent == 0.5F) return map(MapOp::Sqrt, x);
  if (exponent == -0.5F) return map(MapOp::InverseRoot, x);
  if (exponent == -1) return map(MapOp::DivideScalar, x, 1);
  if (exponent == -2) return map(MapOp::InverseSquare, x);
  return map(MapOp::Pow, x, exponent);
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
  return binary(MapOp::Add, a, b, unchanged(), unchanged());
}

Tensor operator-(const Tensor& a, const Tensor& b) {
  return binary(MapOp::Subtract, a, b, unchanged(), with_scalar(MapOp::MultiplyScalar, -1));
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  return binary(MapOp::Multiply, a, b,
                {kSecond, [](auto& g, auto&, auto& right) { return g * right; }},
                {kFirst, [](auto& g, auto& left, auto&) { return g * left; }});
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  return binary(
      MapOp::Divide, a, b, {kSecond, [](auto& g, auto&, auto& right) { return g / right; }},
      {kBoth, [](auto& g, auto& left, auto& right) { return -g * (left / right / right); }});
}

Tensor operator+(const Tensor& a, float b) { return unary(MapOp::AddScalar, a, b, unchanged()); }

Tensor operator*(const Tensor& a, float b) {
  return unary(MapOp::MultiplyScalar, a, b, with_scalar(MapOp::MultiplyScalar, b));
}

Tensor operator/(const Tensor& a, float b) {
  return unary(MapOp::DivideByScalar, a, b, with_scalar(MapOp::DivideByScalar, b));
}

Tensor operator/(float a, const Tensor& b) {
  return unary(MapOp::DivideScalar, b, a,
               {kBoth, [](auto& g, auto& x, auto& y) { return -g * (y / x); }});
}

Tensor abs(const Tensor& x) { return unary(MapOp::Abs, x, 0, from_input(MapOp::AbsGrad)); }
Tensor exp(const Tensor& x) { return unary(MapOp::Exp, x, 0, from_result(MapOp::Multiply)); }
Tensor log(const Tensor& x) { return unary(MapOp::Log, x, 0, from_input(MapOp::Divide)); }
Tensor relu(const Tensor& x) { return unary(MapOp::Relu, x, 0, from_result(MapOp::ReluGrad)); }
Tensor gelu(const Tensor& x) { return unary(MapOp::Gelu, x, 0, from_input(MapOp::GeluGrad)); }
Tensor tanh(const Tensor& x) { return unary(MapOp::Tanh, x, 0, from_result(MapOp::TanhGrad)); }

Tensor silu(const Tensor& x) { return unary(MapOp::Silu, x, 0, from_input(MapOp::SiluGrad)); }
Tensor erf(const Tensor& x) { return unary(MapOp::Erf, x, 0, from_input(MapOp::ErfGrad)); }

Tensor gelu_tanh(const Tensor& x) {
  return unary(MapOp::GeluTanh, x, 0, from_input(MapOp::GeluTanhGrad));
}

Tensor sin(const Tensor& x) {
  return unary(MapOp::Sin, x, 0,
               {kFirst, [](auto& g, auto& angle, auto&) { return g * cos(angle); }});
}

Tensor cos(const Tensor& x) {
  return unary(MapOp::Cos, x, 0,
               {kFirst, [](auto& g, auto& angle, auto&) { return -g * sin(angle); }});
}

Tensor clamp(const Tensor& x, float low, float high) {
  if (!(low <= high))
    refuse("clamp takes a lower bound and then an upper one, not {} and {}", low, high);
  const Tensor result = map(MapOp::AtLeast, x, low);
  map_into(result, MapOp::AtMost, result, result, high);
  const auto where_unchanged = [](const Tensor& g, const Tensor& before, const Tensor& after) {
    return map(MapOp::ReluGrad, g, map(MapOp::Equal, before, after));
  };
  return unary(result, x, {kBoth, where_unchanged});
}

Tensor sigmoid(const Tensor& x) {
  return unary(MapOp::Sigmoid, x, 0, from_result(MapOp::SigmoidGrad));
}

Tensor sqrt(const Tensor& x) {
  return unary(MapOp::Sqrt, x, 0, {kSecond, [](auto& g, auto&, auto& y) { return g / (y * 2); }});
}

Tensor pow(const Tensor& x, float exponent) {
  if (exponent == 0) return unary(MapOp::Pow, x, 0, with_scalar(MapOp::MultiplyScalar, 0));
  const auto by_base = [=](const Tensor& g, const Tensor& base, const Tensor&) {
    return g * (pow(base, exponent - 1) * exponent);
  };
  return unary(power(x, exponent), x, {kFirst, by_base});
}

Tensor dropout(const Tensor& x, float probability) {
  check_probability("dropout", probability);
  const std::uint64_t key = rank_random();
  return record(mask(x, key, probability), {x}, [=](const Tensor& gradient) {
    return std::vector{mask(gradient, key, probability)};
  });
}

}  // namespace tutti::nn
