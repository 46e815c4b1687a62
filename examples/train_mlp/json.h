// The JSON that the program writes and reads, each value on one line.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <tutti/data.h>
#include <tutti/safetensors.h>

struct Score {
  double loss = 0;
  double accuracy = 0;
};

struct Scores {
  std::optional<Score> validation = {};
  std::optional<Score> test = {};
};

struct EpochRow {
  /// These three are unset where a model is only evaluated.
  std::optional<std::int64_t> epoch = {};
  std::optional<double> loss = {};
  std::optional<double> samples_per_s = {};
  Scores scores = {};
  int world_size = 1;
  std::string backend = {};
};

std::string to_json(const EpochRow& row);

/// A file's metadata, whose values are JSON.
tutti::Metadata to_metadata(const tutti::DataSchema& schema);
/// Nothing if `metadata` lists no classes. `path` is for messages.
std::optional<tutti::DataSchema> parse_schema(const tutti::Metadata& metadata, std::size_t features,
                                              const std::string& path);

/// What rank 0 tells the others of a file.
struct FileSummary {
  std::vector<std::int64_t> widths;
  bool is_checkpoint = false;
  tutti::Metadata metadata;
};

std::string to_json(const FileSummary& summary);
FileSummary parse_summary(const std::string& text);

/// What a rank tells the others of its data, before it sends the samples.
struct DataSummary {
  std::string name;
  tutti::DataSchema schema;
  /// Of the training, validation and test set. 0 where there is no such set.
  std::array<std::size_t, 3> rows = {};
};

std::string to_json(const DataSummary& summary);
DataSummary parse_data_summary(const std::string& text);
