#include <tutti/nn/layers.h>

#include "nn/modules/initial_values.h"
#include "nn/modules/module_state.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

Sequential::Sequential(const std::vector<std::shared_ptr<Module>>& modules) {
  for (const std::shared_ptr<Module>& module : modules) append(module);
}

void Sequential::append(std::shared_ptr<Module> module) {
  register_module(std::to_string(size()), std::move(module));
}

std::size_t Sequential::size() const { return Access::state(*this).children.size(); }

Module& Sequential::operator[](std::size_t index) const {
  if (index >= size()) refuse("there is no module {} in a Sequential of {}", index, size());
  return *Access::state(*this).children[index].module;
}

Tensor Sequential::forward(const Tensor& input) {
  Tensor x = input;
  for (const ModuleState::Child& child : Access::state(*this).children) x = (*child.module)(x);
  return x;
}

Linear::Linear(std::int64_t in_features, std::int64_t out_features, bool with_bias)
    : weight(
          register_parameter("weight", initial_values({out_features, in_features}, in_features))),
      bias(register_parameter(
          "bias", with_bias ? initial_values({out_features}, in_features) : Tensor())) {}

Tensor Linear::forward(const Tensor& input) { return linear(input, weight, bias); }

Embedding::Embedding(std::int64_t rows, std::int64_t features)
    : weight(register_parameter("weight", normal({rows, features}))) {}

Tensor Embedding::forward(const Tensor& input) { return embedding(input, weight); }

LayerNorm::LayerNorm(std::int64_t features, float eps)
    : weight(register_parameter("weight", ones({features}))),
      bias(register_parameter("bias", zeros({features}))),
      eps_(eps) {}

Tensor LayerNorm::forward(const Tensor& input) {
  if (input.dim() == 0 || input.size(-1) != weight.numel()) {
    refuse("LayerNorm({0}) takes [..., {0}], not {1}", weight.numel(), to_string(input));
  }
  const Shape features = {weight.numel()};
  if (weight.shape() == features && (!bias.defined() || bias.shape() == features))
    return layer_norm(input, weight, bias, eps_);
  // The program has put parameters in place that broadcast.
  return layer_norm(input, {}, {}, eps_) * weight + bias;
}

RMSNorm::RMSNorm(std::int64_t features, float eps)
    : weight(register_parameter("weight", ones({features}))), eps_(eps) {}

Tensor RMSNorm::forward(const Tensor& input) { return rms_norm(input, weight, eps_); }

Dropout::Dropout(float probability) : probability_(probability) {
  check_probability("Dropout", probability);
}

Tensor Dropout::forward(const Tensor& input) {
  return is_training() && probability_ > 0 ? dropout(input, probability_) : input;
}

}  // namespace tutti::nn
