#include "examples/train_mlp/dataset.h"

#include <unistd.h>

#include <random>

#include <tutti/helpers.h>
#include <tutti/nn/checkpoint.h>
#include <tutti/random.h>

#include "examples/train_mlp/json.h"

namespace {

/// Where Debian's dataset-fashion-mnist puts it.
constexpr const char* kFashionMnist = "/usr/share/datasets/fashion-mnist";

/// Overlapping clouds of points, one for each class. They do not depend on --seed.
tutti::DataSplits generate_data(const Flags& flags) {
  constexpr std::size_t kFeatures = 64;
  constexpr std::size_t kClasses = 10;
  std::mt19937 generator;
  std::vector<float> centres(kClasses * kFeatures);
  tutti::fill_uniform(centres, -0.7F, 0.7F, generator);

  const auto draw = [&](std::size_t samples) {
    std::vector<float> features(samples * kFeatures);
    std::vector<std::int64_t> labels(samples);
    tutti::fill_uniform(features, -1.7F, 1.7F, generator);
    for (std::size_t sample = 0; sample < samples; ++sample) {
      labels[sample] = static_cast<std::int64_t>(sample % kClasses);
      for (std::size_t feature = 0; feature < kFeatures; ++feature) {
        features[sample * kFeatures + feature] += centres[labels[sample] * kFeatures + feature];
      }
    }
    return tutti::LabelledData(features, labels, kClasses);
  };
  tutti::DataSplits data = {.train = draw(10'000), .test = draw(2'000)};
  if (flags.reading.standardize) data.notes = {"--standardize has no effect on generated data."};
  return data;
}

}  // namespace

NamedData choose_data(const tutti::Communicator& world, const Flags& flags) {
  if (!flags.data.empty()) return {tutti::read_data(world, flags.data, flags.reading), flags.data};
  if (flags.generated_data) return {generate_data(flags), "generated data"};
  if (tutti::any(world, world.is_main() && ::access(kFashionMnist, F_OK) == 0)) {
    return {tutti::read_data(world, kFashionMnist, flags.reading), "Fashion-MNIST"};
  }
  return {generate_data(flags),
          "generated data, as the package dataset-fashion-mnist is not installed"};
}

void save_output(const tutti::Communicator& world, const tutti::nn::Module& model,
                 const tutti::LabelledData& data, const std::string& path) {
  tutti::Metadata facts = {{"classes", to_json(data.classes())}};
  if (!data.mean().empty()) {
    facts.insert({{"mean", to_json(data.mean())}, {"deviation", to_json(data.deviation())}});
  }
  tutti::Checkpoint output(world);
  output.add("", model);
  for (auto& [name, text] : facts) output.add(name, text);
  output.save(path, {.require_finite = true});
}
