#include "examples/train_gpt2/evaluation.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <stdexcept>

#include <fmt/core.h>

#include <tutti/nn/autograd.h>

#include "core/base/hash.h"

namespace nn = tutti::nn;

namespace {

/// While one lives, the model has no dropout and records nothing for a backward pass.
class Evaluating {
 public:
  explicit Evaluating(nn::Module& model) : model_(model) { model_.eval(); }
  Evaluating(const Evaluating&) = delete;
  Evaluating& operator=(const Evaluating&) = delete;
  ~Evaluating() { model_.train(); }

 private:
  nn::Module& model_;
  nn::NoGrad no_grad_;
};

/// The number of the sample at `at` among `count` that are evenly spaced.
std::size_t spaced(const Samples& samples, std::size_t count, std::size_t at) {
  const double spacing = static_cast<double>(samples.size()) / static_cast<double>(count);
  return static_cast<std::size_t>(static_cast<double>(at) * spacing);
}

}  // namespace

std::string identify_validation(const Flags& flags, const Samples& samples) {
  const std::size_t count = std::min(samples.size(), flags.validation_samples);
  std::uint64_t hash = 0;
  std::vector<std::int64_t> ids(samples.length + 1);
  for (std::size_t at = 0; at < count; ++at) {
    samples.file->read(samples.first + spaced(samples, count, at) * samples.length, ids,
                       samples.vocab);
    // The sum does not depend on the samples' order, and nor does the loss.
    hash += tutti::detail::hash_of(
        {reinterpret_cast<const char*>(ids.data()), std::span(ids).size_bytes()});
  }
  return fmt::format("{} samples of {} tokens, hash {:016x}", count, samples.length, hash);
}

double validation_loss(const tutti::Communicator& world, const Flags& flags, Gpt2& model,
                       const Samples& samples, tutti::Device device) {
  const Evaluating evaluating(model);
  const std::size_t count = std::min(samples.size(), flags.validation_samples);
  // One for each batch, so that the order of summation does not depend on which rank had it.
  std::vector<double> sums((count + flags.batch_size - 1) / flags.batch_size);
  for (std::size_t first = 0; first < sums.size(); first += world.size()) {
    const std::size_t batch = first + world.rank();
    Indices indices;
    for (std::size_t at = batch * flags.batch_size; at < count && indices.size() < flags.batch_size;
         ++at) {
      indices.push_back(spaced(samples, count, at));
    }
    // A rank that has run short must still take part in the pass.
    if (indices.empty()) indices.push_back(0);
    const double loss = model.loss(samples.read(world, {indices}, device).front()).item();
    if (batch < sums.size()) sums[batch] = loss * static_cast<double>(indices.size());
  }
  world.all_reduce(sums);
  return std::accumulate(sums.begin(), sums.end(), 0.0) / static_cast<double>(count);
}

std::string draw_sample(const Flags& flags, Gpt2& model, tutti::Device device) {
  // Below 1, it makes the unlikely bytes rarer.
  constexpr float kTemperature = 0.8F;
  const Evaluating evaluating(model);
  std::mt19937_64 generator(flags.seed);
  std::vector<std::int64_t> ids;
  for (const unsigned char byte : flags.prompt) ids.push_back(byte);
  for (std::size_t drawn = 0; drawn < flags.sample; ++drawn) {
    // Later positions have not been trained.
    const std::span context = std::span(ids).last(std::min(ids.size(), flags.seq_len));
    const nn::Tensor logits = model(nn::tensor(context, {1, std::ssize(context)}, device));
    const std::vector<float> shares = nn::softmax(logits.select(1, -1) / kTemperature).to_vector();
    if (!std::isfinite(shares.front())) {
      throw std::runtime_error("the model's output is not finite. Try a lower --lr.");
    }
    ids.push_back(std::discrete_distribution<int>(shares.begin(), shares.end())(generator));
  }
  return {ids.begin(), ids.end()};
}
