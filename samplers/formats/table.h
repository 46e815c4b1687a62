// What each reader of files gives.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <tutti/data.h>

#include "samplers/formats/input.h"
#include "samplers/formats/labels.h"
#include "samplers/formats/matrix.h"

namespace tutti::detail {

/// At least one row of at least one finite feature, and unless unlabelled a label for each row.
struct Table {
  Matrix features = {};
  Labels labels = {};
  /// Both are empty where the file has no header.
  std::vector<std::string> feature_names = {};
  std::string label_name = {};
  /// As in `DataSchema`.
  std::optional<std::size_t> label_position = {};
};

/// Files for the last two are read with a schema.
enum class Purpose { Training, Test, Prediction };

/// CSV, TSV and their kin.
Table read_delimited(Input& input, const ReadOptions& options, Purpose purpose, Notes& notes);

/// The column among [first, last) that the label option picks by number, or by being empty.
std::optional<std::size_t> column_by_number(const std::string& label, std::size_t first,
                                            std::size_t last);

}  // namespace tutti::detail
