// What each reader of files gives.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <tutti/data.h>

#include "samplers/formats/input.h"
#include "samplers/formats/labels.h"
#include "samplers/formats/matrix.h"

namespace tutti::detail {

/// At least one row of at least one finite feature, and a label for each row.
struct Table {
  Matrix features = {};
  Labels labels = {};
  /// Both are empty where the file has no header.
  std::vector<std::string> feature_names = {};
  std::string label_name = {};
};

/// CSV, TSV and their kin. `label_hint` names the labels' column if the header has such a name.
Table read_delimited(Input& input, const ReadOptions& options, const std::string& label_hint,
                     Notes& notes);

/// The column among [first, last) that the label option picks by number, or by being empty.
std::optional<std::size_t> column_by_number(const std::string& label, std::size_t first,
                                            std::size_t last);

}  // namespace tutti::detail
