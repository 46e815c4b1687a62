#include "examples/train_mlp/evaluation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>

#include <fmt/core.h>

#include <tutti/nn/autograd.h>
#include <tutti/nn/ops.h>

namespace nn = tutti::nn;

Evaluator::Evaluator(tutti::Communicator world, nn::Module& model, const Widths& widths,
                     tutti::Device device)
    : world_(std::move(world)), model_(model), options_{.device = device} {
  // Smaller for a very wide layer, so that what could be trained can also be evaluated.
  options_.batch_size = std::clamp<std::int64_t>((1 << 22) / std::ranges::max(widths), 1, 256);
}

void Evaluator::for_each_batch(const tutti::Dataset& data, const Visit& visit) const {
  const nn::NoGrad no_grad;
  tutti::DistributedSampler sampler(world_, data.size(), {.shuffle = false, .exact = true});
  tutti::Loader loader(data, sampler, options_);
  for (const tutti::Batch& batch : loader.batches()) {
    // Even an empty batch goes through the model, which may be sharded.
    const nn::Tensor logits = model_(nn::borrow(batch.fields[0]));
    if (batch.size() > 0) visit(batch, logits);
  }
}

Score Evaluator::score(const tutti::Dataset& data) const {
  std::array<double, 2> sums = {};
  for_each_batch(data, [&](const tutti::Batch& batch, const nn::Tensor& logits) {
    const nn::Tensor targets = nn::borrow(batch.fields[1]);
    const auto losses = nn::cross_entropy(logits, targets, nn::Reduction::None).to_vector();
    const auto guesses = nn::argmax(logits).to_vector<std::int64_t>();
    const auto labels = targets.to_vector<std::int64_t>();
    for (std::size_t row = 0; row < batch.size(); ++row) {
      sums[0] += losses[row];
      sums[1] += guesses[row] == labels[row] ? 1 : 0;
    }
  });
  world_.all_reduce(sums);
  const auto count = static_cast<double>(data.size());
  return {.loss = sums[0] / count, .accuracy = sums[1] / count};
}

Predictions Evaluator::predict(const tutti::Dataset& data) const {
  Predictions all{std::vector<std::int64_t>(data.size()), std::vector<float>(data.size())};
  for_each_batch(data, [&](const tutti::Batch& batch, const nn::Tensor& logits) {
    const auto classes = nn::argmax(logits).to_vector<std::int64_t>();
    const auto probabilities = nn::softmax(logits).to_vector();
    for (std::size_t row = 0; row < batch.size(); ++row) {
      all.classes[batch.indices[row]] = classes[row];
      all.probabilities[batch.indices[row]] = probabilities[row * logits.size(1) + classes[row]];
    }
  });
  // The other ranks hold zeros for each row.
  world_.all_reduce(all.classes);
  world_.all_reduce(all.probabilities);
  for (std::size_t row = 0; row < data.size(); ++row) {
    if (std::isfinite(all.probabilities[row])) continue;
    throw std::runtime_error(fmt::format(
        "the model's output for row {} is not finite. Check that row's numbers.", row + 1));
  }
  return all;
}
