#include "examples/train_mlp/kept_data.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <string_view>

#include "examples/train_mlp/json.h"

namespace {

constexpr std::size_t kRowsAtOnce = 64;

/// Null where there is no such set.
std::array<const tutti::Dataset*, 3> sets_of(const Data& data) {
  return {&data.train(), data.validation(), data.test()};
}

/// Gives `visit` the features and then the labels of each batch, in order.
void for_each_field(const tutti::Dataset& set, const std::function<void(tutti::View)>& visit) {
  tutti::DistributedSampler sampler(0, 1, set.size(), {.shuffle = false});
  tutti::Loader loader(set, sampler, {.batch_size = kRowsAtOnce});
  for (const tutti::Batch& batch : loader.batches()) {
    for (const tutti::BatchField& field : batch.fields) visit(field.data);
  }
}

DataSummary summary_of(const Data& data) {
  DataSummary summary = {data.name(), data.schema()};
  std::ranges::transform(sets_of(data), summary.rows.begin(),
                         [](const tutti::Dataset* set) { return set ? set->size() : 0; });
  return summary;
}

/// It covers the schema too, which whoever is rank 0 writes into the model's file.
std::string fingerprint_of(const Data& data) {
  DataSummary summary = summary_of(data);
  summary.name.clear();  // Hosts may have the same data at different paths.
  std::size_t hash = std::hash<std::string>()(to_json(summary));
  for (const tutti::Dataset* set : sets_of(data)) {
    if (set == nullptr) continue;
    for_each_field(*set, [&](tutti::View field) {
      const std::string_view bytes(static_cast<char*>(field.data()), field.size_bytes());
      hash = hash * 31 + std::hash<std::string_view>()(bytes);
    });
  }
  return std::to_string(hash);
}

std::optional<tutti::LabelledData> receive_set(const tutti::Communicator& world, int source,
                                               std::size_t rows, const tutti::DataSchema& schema) {
  if (rows == 0) return {};
  std::vector<float> features(rows * schema.features);
  std::vector<std::int64_t> labels(rows);
  for (std::size_t row = 0; row < rows; row += kRowsAtOnce) {
    const std::size_t count = std::min(kRowsAtOnce, rows - row);
    world.receive({&features[row * schema.features], count * schema.features}, source);
    world.receive({&labels[row], count}, source);
  }
  return tutti::LabelledData(features, labels, schema.classes.size());
}

/// A pipe can be read only once, and only by rank 0.
bool reads_a_pipe(const Flags& flags) {
  const auto is_pipe = [](const std::string& path) {
    std::error_code error;
    return std::filesystem::is_other(path, error);
  };
  const tutti::ReadOptions& reading = flags.reading;
  return std::ranges::any_of(
      std::array{flags.data, reading.label, reading.test_data, reading.test_label}, is_pipe);
}

}  // namespace

void KeptData::preload(const Flags& flags) {
  if (reads_a_pipe(flags)) return;
  try {
    const tutti::Communicator alone =
        tutti::init({.backend = "auto", .rank = 0, .size = 1, .encrypt = false});
    fingerprint_ = fingerprint_of(data_.emplace(alone, flags, inspect_start(alone, flags)));
  } catch (const std::exception&) {
    data_.reset();  // One rank that can read them is enough. If none can, `get` says why.
  }
}

const Data& KeptData::get(const tutti::Communicator& world, const Flags& flags,
                          const std::optional<ModelFile>& start) {
  if (world.job().min_ranks == 0) return data_.emplace(world, flags, start);
  const std::vector<std::string> all = world.all_gather_strings(fingerprint_);
  const auto source = std::ranges::find_if_not(all, &std::string::empty);
  if (source == all.end()) {
    fingerprint_ = fingerprint_of(data_.emplace(world, flags, start));
    return *data_;
  }
  std::vector<int> takers;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (all[rank] != *source) takers.push_back(rank);
  }
  if (!takers.empty()) hand_over(world, static_cast<int>(source - all.begin()), takers);
  fingerprint_ = *source;
  return *data_;
}

void KeptData::hand_over(const tutti::Communicator& world, int source,
                         const std::vector<int>& takers) {
  const bool is_source = world.rank() == source;
  const std::string text =
      world.all_gather_strings(is_source ? to_json(summary_of(*data_)) : "")[source];

  if (is_source) {
    for (const tutti::Dataset* set : sets_of(*data_)) {
      if (set == nullptr) continue;
      for_each_field(*set, [&](tutti::View field) {
        for (const int taker : takers) world.send(field, taker);
      });
    }
  } else if (std::ranges::count(takers, world.rank()) > 0) {
    const auto [name, schema, rows] = parse_data_summary(text);
    const tutti::LabelledData train = receive_set(world, source, rows[0], schema).value();
    const auto validation = receive_set(world, source, rows[1], schema);
    const auto test = receive_set(world, source, rows[2], schema);
    data_.emplace(name, schema, tutti::DataSplits{.train = train, .test = test}, validation);
  }
}
