// Finding the table in delimited text: its separator, its header, and what stands around it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "samplers/formats/records.h"

namespace tutti::detail {

struct Layout {
  /// Stands at the first row of data.
  RecordReader rows;
  /// The table's columns are [first, last). Cells outside them must be empty.
  std::size_t first = 0;
  std::size_t last = 0;
  std::optional<Record> header = {};
  /// Titles, comments and further lines of the header.
  std::vector<Record> skipped = {};
  /// The first column names the rows, as pandas and R write it.
  bool has_row_names = false;
};

/// Judges by the first rows. `label` is the label option, which may help to tell the header.
Layout find_layout(std::string_view text, const std::string& label);

/// Whether no cell is a number or stands for a missing one.
bool is_all_words(const Record& record);

}  // namespace tutti::detail
