// LayerNorm and RMSNorm, each as one operation.
#include <utility>

#include <tutti/nn/ops.h>

#include "core/base/arithmetic.h"
#include "nn/ops/products.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

void check_norm_parameter(const char* name, const Tensor& parameter, const Tensor& x) {
  if (!parameter.defined()) return;
  check_floats(x, parameter);
  if (parameter.shape() != Shape{x.size(-1)}) {
    refuse("to normalise {}, the {} must have the shape [{}], not {}", to_string(x), name,
           x.size(-1), shape_text(parameter.shape()));
  }
}

/// Of the weight and the bias. All are contiguous, and `moments` has a row for each of `x`.
std::pair<Tensor, Tensor> norm_parameter_gradients(const Edge& to_weight, const Edge& to_bias,
                                                   const Tensor& gradient, const Tensor& x,
                                                   const Tensor& moments) {
  using tutti::detail::divide_up;
  if (!to_weight) return {{}, gradient_sum(to_bias, gradient)};
  const Device device = x.device();
  const std::int64_t length = x.size(-1);
  const std::int64_t block = device.is_cpu() ? 32 : sum_block(device);
  const std::int64_t blocks = divide_up(moments.size(0), block);
  const auto room_for = [&](const Edge& edge) {
    return blocks == 1 ? gradient_destination(edge.input())
                       : empty({blocks, length}, DType::Float32, device);
  };
  const auto total = [&](const Edge& edge, const Tensor& sums) {
    return blocks == 1 ? sums : gradient_sum(edge, sums);
  };
  const Tensor of_weight = room_for(to_weight);
  // On a GPU this saves a launch.
  const Tensor of_bias = to_bias && !device.is_cpu() ? room_for(to_bias) : Tensor();
  kernels(device).run(NormWeightGrad{blocks * divide_up(length, NormWeightGrad::kColumns),
                                     data_of(of_weight), data_of(gradient),
                                     data_of<RowMoments>(moments), data_of(x), length,
                                     moments.size(0), block, data_or_null(of_bias)});
  return {total(to_weight, of_weight),
          of_bias.defined() ? total(to_bias, of_bias) : gradient_sum(to_bias, gradient)};
}

Tensor normalise(const Tensor& input, const Tensor& given_weight, const Tensor& given_bias,
                 float eps, bool centres) {
  check_floats(input);
  const std::int64_t length = input.size(-1);
  check_norm_parameter("weight", given_weight, input);
  check_norm_parameter("bias", given_bias, input);
  const Device device = input.device();
  const Tensor x = input.contiguous();
  const Tensor values = x.detach();
  const Tensor weight =
      given_weight.defined() ? given_weight.contiguous() : ones({length}, DType::Float32, device);
  const Tensor bias = given_bias.defined() ? given_bias.contiguous() : Tensor();
  const std::int64_t rows = length > 0 ? x.numel() / length : 0;
  const Tensor moments = empty({rows, 2}, DType::Float32, device);
  const Tensor out = empty(x.shape(), DType::Float32, device);
  kernels(device).run(NormaliseRows{rows, data_of(out), data_of<RowMoments>(moments), data_of(x),
                                    data_of(weight), data_or_null(bias), length, eps, centres});

  const auto backward = [=, to_x = Edge(x), to_weight = Edge(weight),
                         to_bias = Edge(bias)](const Tensor& given) {
    const Tensor gradient = given.reshape({rows, length});
    const Tensor by_x = to_x ? gradient_destination(to_x.input()) : Tensor();
    if (to_x) {
      // A residual connection has usually contributed already.
      const Tensor before = take_received(to_x.input());
      kernels(device).run(NormaliseRowsGrad{
          rows, data_of(by_x), data_of(gradient), data_of<RowMoments>(moments), data_of(values),
          data_of(weight), length, centres, data_or_null(before)});
    }
    const auto [by_weight, by_bias] =
        norm_parameter_gradients(to_weight, to_bias, gradient, values, moments);
    return std::vector{by_x, by_weight, by_bias};
  };
  record(out, {x, weight, bias}, backward, {x.requires_grad() ? weight : Tensor()});
  read_or_copy(out, values);
  return out;
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, float eps) {
  return normalise(x, weight, bias, eps, /*centres=*/true);
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, float eps) {
  return normalise(x, weight, {}, eps, /*centres=*/false);
}

}  // namespace tutti::nn
