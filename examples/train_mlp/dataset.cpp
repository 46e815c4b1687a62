#include "examples/train_mlp/dataset.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <stdexcept>

#include <fmt/core.h>

#include <tutti/helpers.h>
#include <tutti/random.h>

namespace {

/// Where Debian's dataset-fashion-mnist puts it.
constexpr const char* kFashionMnist = "/usr/share/datasets/fashion-mnist";
constexpr const char* kGenerated = "generated data";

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

tutti::DataSplits generate_for(const std::optional<ModelFile>& start, const Flags& flags) {
  tutti::DataSplits data = generate_data(flags);
  if (start && start->schema &&
      (start->schema->classes != data.train.classes() || !start->schema->mean.empty())) {
    throw std::runtime_error(start->path + " was not trained on generated data. Give --data.");
  }
  return data;
}

tutti::DataSplits read_for(const std::optional<ModelFile>& start, const tutti::Communicator& world,
                           const std::string& path, const Flags& flags) {
  tutti::ReadOptions options = flags.reading;
  options.standardize &= flags.validation == 0;  // Else that waits until the rows are parted.
  if (!start || !start->schema) {
    tutti::DataSplits data = tutti::read_data(world, path, options);
    if (start && start->path == flags.init) {
      data.notes.push_back(start->path +
                           " names no classes or statistics, so it must fit those of this data.");
    }
    return data;
  }
  options.schema = start->schema;
  try {
    tutti::DataSplits data = tutti::read_data(world, path, options);
    const bool is_standardized = !start->schema->mean.empty();
    data.notes.push_back(
        fmt::format("The classes {} those of {}.{}",
                    is_standardized ? "and the statistics are" : "are", start->path,
                    flags.reading.standardize && !is_standardized
                        ? " It was trained without --standardize, which therefore has no effect."
                        : ""));
    return data;
  } catch (const tutti::Error& error) {
    if (error.kind() != tutti::ErrorKind::BadData) throw;
    throw std::runtime_error(fmt::format("cannot read {} like the training set of {}:\n{}", path,
                                         start->path, error.what()));
  }
}

tutti::DataSplits choose_data(const tutti::Communicator& world, const Flags& flags,
                              const std::optional<ModelFile>& start, std::string& name) {
  name = flags.data;
  if (!flags.data.empty()) return read_for(start, world, flags.data, flags);
  name = kGenerated;
  if (flags.generated_data) return generate_for(start, flags);
  if (tutti::any(world, world.is_main() && ::access(kFashionMnist, F_OK) == 0)) {
    name = "Fashion-MNIST";
    return read_for(start, world, kFashionMnist, flags);
  }
  name += ", as the package dataset-fashion-mnist is not installed";
  return generate_for(start, flags);
}

}  // namespace

Data::Data(const tutti::Communicator& world, const Flags& flags,
           const std::optional<ModelFile>& start)
    : splits_(choose_data(world, flags, start, name_)) {
  if (flags.validation == 0) return;
  const bool is_generated = flags.data.empty() && name_.starts_with(kGenerated);
  const bool is_settled = is_generated || (start && start->schema);
  hold_out(flags.validation, flags.reading.standardize && !is_settled);
}

Data::Data(std::string name, tutti::DataSchema schema, tutti::DataSplits splits,
           std::optional<tutti::LabelledData> validation)
    : name_(std::move(name)), splits_(std::move(splits)), schema_(std::move(schema)) {
  if (validation) validation_ = std::make_unique<tutti::LabelledData>(std::move(*validation));
}

const tutti::Dataset& Data::train() const {
  if (train_) return *train_;
  return splits_.train;
}

void Data::hold_out(double fraction, bool standardize) {
  const std::size_t size = splits_.train.size();
  const std::size_t count = std::max<std::size_t>(std::llround(fraction * size), 1);
  if (count >= size) {
    throw std::runtime_error(
        fmt::format("--validation {} leaves none of {} samples to train on", fraction, size));
  }
  // Not --seed: a run that resumes or starts from another must hold out the same rows.
  tutti::DistributedSampler shuffler(0, 1, size, {.seed = 1'000'003});
  std::vector<bool> is_held(size);
  for (const tutti::IndexBatch& batch : shuffler.batches(count)) {
    for (const std::size_t row : batch.indices) is_held[row] = true;
    break;
  }
  std::vector<std::size_t> kept;
  std::vector<std::size_t> held;
  for (std::size_t row = 0; row < size; ++row) (is_held[row] ? held : kept).push_back(row);

  if (standardize) splits_.standardize_by(kept);
  train_.emplace(splits_.train, std::move(kept));
  validation_ = std::make_unique<tutti::Subset>(splits_.train, std::move(held));
}

tutti::UnlabelledData read_rows_to_predict(const tutti::Communicator& world, const Flags& flags,
                                           const tutti::DataSchema& schema) {
  if (flags.predict.empty()) return {};
  if (!flags.predictions.empty()) tutti::Checkpoint(world).check_writable(flags.predictions);
  tutti::ReadOptions options = flags.reading;
  options.schema = schema;
  return tutti::read_unlabelled(world, flags.predict, options);
}
