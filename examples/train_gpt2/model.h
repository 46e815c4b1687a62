// GPT-2, with the names and shapes of the published files.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include <tutti/nn/layers.h>

/// The defaults are those of the smallest GPT-2, as in transformers.
struct Config {
  static constexpr std::int64_t kMostLayers = 1 << 12;
  static constexpr std::int64_t kLargestSize = 1 << 24;

  std::int64_t layers = 12;
  std::int64_t heads = 12;
  std::int64_t width = 768;
  /// The width inside each block's perceptron.
  std::int64_t inner = 3072;
  std::int64_t vocab = 50257;
  std::int64_t positions = 1024;
  double eps = 1e-5;

  friend bool operator==(const Config&, const Config&) = default;
};

/// Writes the first values of the parameter `name`. It runs at that parameter's first use, which in
/// a wrapped model is on rank 0 alone.
using Fill = std::function<void(const std::string& name, std::span<float> values)>;

/// GPT-2's own initialisation.
Fill random_weights(const Config& config, std::uint64_t seed);

struct ModelOptions {
  float dropout = 0;
  /// Keeps only each block's input for the backward pass.
  bool recompute = false;
  tutti::Device device = {};
};

class Gpt2 : public tutti::nn::Module {
 public:
  Gpt2(const Config& config, const Fill& fill, const ModelOptions& options = {});

  /// The mean loss of predicting each token of `windows` [batch, length + 1] from those before it.
  tutti::nn::Tensor loss(const tutti::nn::Tensor& windows);
  /// For `DdpOptions::is_unit`.
  static bool is_block(const std::string& name, const tutti::nn::Module& module);

 protected:
  /// The logits [batch, length, vocab] of `ids` [batch, length].
  tutti::nn::Tensor forward(const tutti::nn::Tensor& ids) override;

 private:
  class Table;
  tutti::nn::Tensor features(const tutti::nn::Tensor& ids);

  ModelOptions options_;
  std::shared_ptr<Table> wte_;
  std::shared_ptr<Table> wpe_;
  std::shared_ptr<tutti::nn::Sequential> blocks_;
  std::shared_ptr<tutti::nn::Module> ln_f_;
};
