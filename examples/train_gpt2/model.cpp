#include "examples/train_gpt2/model.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include <tutti/nn/autograd.h>
#include <tutti/nn/parallel.h>
#include <tutti/random.h>

namespace nn = tutti::nn;
using nn::Tensor;

namespace {

/// Makes the parameters of one module. They take no memory and no time until their first use.
struct Source {
  const Fill& fill;
  tutti::Device device;
  std::string prefix = {};

  Source within(const std::string& module) const { return {fill, device, prefix + module + '.'}; }

  Tensor make(const std::string& name, nn::Shape shape) const {
    const auto write = [fill = fill, name = prefix + name](std::span<float> values) {
      fill(name, values);
    };
    return nn::deferred(std::move(shape), write, device);
  }
};

/// A module whose parts take their first values from a `Source`.
class Part : public nn::Module {
 protected:
  Tensor& parameter(const Source& source, const std::string& name, nn::Shape shape) {
    return register_parameter(name, source.make(name, std::move(shape)));
  }

  template <class M>
  M& child(const Source& source, const std::string& name, const auto&... arguments) {
    return *register_module(name, std::make_shared<M>(source.within(name), arguments...));
  }
};

/// A linear layer whose weight is stored as [inputs, outputs].
class Projection : public Part {
 public:
  Projection(const Source& source, std::int64_t inputs, std::int64_t outputs)
      : weight_(parameter(source, "weight", {inputs, outputs})),
        bias_(parameter(source, "bias", {outputs})) {}

 private:
  Tensor forward(const Tensor& x) override { return nn::linear(x, weight_.transpose(0, 1), bias_); }

  Tensor& weight_;
  Tensor& bias_;
};

class Norm : public Part {
 public:
  Norm(const Source& source, const Config& config)
      : weight_(parameter(source, "weight", {config.width})),
        bias_(parameter(source, "bias", {config.width})),
        eps_(static_cast<float>(config.eps)) {}

 private:
  Tensor forward(const Tensor& x) override { return nn::layer_norm(x, weight_, bias_, eps_); }

  Tensor& weight_;
  Tensor& bias_;
  float eps_;
};

class SelfAttention : public Part {
 public:
  SelfAttention(const Source& source, const Config& config, float dropout)
      : c_attn_(child<Projection>(source, "c_attn", config.width, 3 * config.width)),
        c_proj_(child<Projection>(source, "c_proj", config.width, config.width)),
        heads_(config.heads),
        dropout_(dropout) {}

 private:
  Tensor forward(const Tensor& x) override {
    // Each of the three is [batch, heads, length, features].
    const Tensor qkv =
        c_attn_(x).reshape({x.size(0), x.size(1), 3, heads_, -1}).permute({2, 0, 3, 1, 4});
    const Tensor mixed = nn::attention(qkv.select(0, 0), qkv.select(0, 1), qkv.select(0, 2),
                                       {.causal = true, .dropout = is_training() ? dropout_ : 0});
    return c_proj_(mixed.transpose(1, 2).reshape(x.shape()));
  }

  Projection& c_attn_;
  Projection& c_proj_;
  std::int64_t heads_;
  float dropout_;
};

class Perceptron : public Part {
 public:
  Perceptron(const Source& source, const Config& config)
      : c_fc_(child<Projection>(source, "c_fc", config.width, config.inner)),
        c_proj_(child<Projection>(source, "c_proj", config.inner, config.width)) {}

 private:
  Tensor forward(const Tensor& x) override { return c_proj_(nn::gelu_tanh(c_fc_(x))); }

  Projection& c_fc_;
  Projection& c_proj_;
};

Tensor dropped(const Tensor& x, const nn::Module& module, const ModelOptions& options) {
  return module.is_training() && options.dropout > 0 ? nn::dropout(x, options.dropout) : x;
}

class Block : public Part {
 public:
  Block(const Source& source, const Config& config, const ModelOptions& options)
      : ln_1_(child<Norm>(source, "ln_1", config)),
        attn_(child<SelfAttention>(source, "attn", config, options.dropout)),
        ln_2_(child<Norm>(source, "ln_2", config)),
        mlp_(child<Perceptron>(source, "mlp", config)),
        options_(options) {}

 private:
  Tensor forward(const Tensor& input) override {
    const auto body = [this](const Tensor& x) {
      const Tensor attended = x + dropped(attn_(ln_1_(x)), *this, options_);
      return attended + dropped(mlp_(ln_2_(attended)), *this, options_);
    };
    return options_.recompute ? nn::recompute(body, input) : body(input);
  }

  Norm& ln_1_;
  SelfAttention& attn_;
  Norm& ln_2_;
  Perceptron& mlp_;
  ModelOptions options_;
};

}  // namespace

/// An embedding.
class Gpt2::Table : public nn::Module {
 public:
  explicit Table(Tensor values) : weight(register_parameter("weight", std::move(values))) {}

  Tensor& weight;

 private:
  Tensor forward(const Tensor& ids) override { return nn::embedding(ids, weight); }
};

Gpt2::Gpt2(const Config& config, const Fill& fill, const ModelOptions& options)
    : options_(options) {
  const Source source{fill, options.device};
  wte_ = register_module(
      "wte", std::make_shared<Table>(source.make("wte.weight", {config.vocab, config.width})));
  wpe_ = register_module(
      "wpe", std::make_shared<Table>(source.make("wpe.weight", {config.positions, config.width})));
  blocks_ = register_module("h", std::make_shared<nn::Sequential>());
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    blocks_->add<Block>(source.within("h").within(std::to_string(layer)), config, options);
  }
  ln_f_ = register_module("ln_f", std::make_shared<Norm>(source.within("ln_f"), config));
}

Tensor Gpt2::features(const Tensor& ids) {
  const Tensor positions = nn::arange(ids.size(1), tutti::DType::Int64, ids.device());
  const Tensor tokens = nn::embedding(ids, wte_->weight);
  return (*ln_f_)((*blocks_)(dropped(tokens + (*wpe_)(positions), *this, options_)));
}

// The table of tokens is also the output layer. `with_whole` gathers it once for both uses, where
// it is sharded.

Tensor Gpt2::forward(const Tensor& ids) {
  return nn::with_whole({wte_->weight}, [&] { return nn::linear(features(ids), wte_->weight); });
}

Tensor Gpt2::loss(const Tensor& windows) {
  const Tensor inputs = windows.slice(1, 0, -1);
  const Tensor targets = windows.slice(1, 1, windows.size(1));
  return call([&] {
    return nn::with_whole({wte_->weight}, [&] {
      return nn::linear_cross_entropy(features(inputs), wte_->weight, targets);
    });
  });
}

bool Gpt2::is_block(const std::string& /*name*/, const nn::Module& module) {
  return dynamic_cast<const Block*>(&module) != nullptr;
}

Fill random_weights(const Config& config, std::uint64_t seed) {
  return [layers = config.layers, seed](const std::string& name, std::span<float> values) {
    const bool is_bias = name.ends_with("bias");
    if (is_bias || name.find("ln_") != name.npos) {
      std::ranges::fill(values, is_bias ? 0 : 1);
      return;
    }
    // A generator for each parameter, since shard modes use the parameters in different orders.
    const std::string key = std::to_string(seed) + name;
    std::seed_seq seeds(key.begin(), key.end());
    std::mt19937 generator(seeds);
    // Each block adds twice to the residual stream, whose variance should not grow with the depth.
    const double additions = name.ends_with("c_proj.weight") ? 2.0 * layers : 1;
    tutti::fill_normal(values, 0, static_cast<float>(0.02 / std::sqrt(additions)), generator);
  };
}
