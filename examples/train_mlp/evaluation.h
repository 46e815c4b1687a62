// Using a model: scoring it on labelled samples, and classifying unlabelled ones.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <tutti/loader.h>
#include <tutti/nn/module.h>

#include "examples/train_mlp/json.h"
#include "examples/train_mlp/model_file.h"

/// For each row, the likeliest class and its probability.
struct Predictions {
  std::vector<std::int64_t> classes;
  std::vector<float> probabilities;
};

/// Its calls are collective: each sample goes to one of the ranks, and all get the result.
class Evaluator {
 public:
  Evaluator(tutti::Communicator world, tutti::nn::Module& model, const Widths& widths,
            tutti::Device device);

  Score score(const tutti::Dataset& data) const;
  Predictions predict(const tutti::Dataset& data) const;

 private:
  using Visit = std::function<void(const tutti::Batch&, const tutti::nn::Tensor& logits)>;
  void for_each_batch(const tutti::Dataset& data, const Visit& visit) const;

  tutti::Communicator world_;
  tutti::nn::Module& model_;
  tutti::LoaderOptions options_;
};
