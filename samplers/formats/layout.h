// Finding the table in delimited text: its separator, its header, and what stands around it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "samplers/formats/records.h"
#include "samplers/formats/table.h"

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
  /// A first line that counts the rows and columns, as in scikit-learn's files.
  std::optional<std::size_t> count_line = {};
};

/// Judges by the first rows whatever `options` do not state.
Layout find_layout(std::string_view text, const ReadOptions& options, Purpose purpose);

/// The first rows that are no comments.
std::vector<Record> sample_of(RecordReader reader);
/// Whether it is a number, true or false, or stands for a missing value.
bool is_numeric(const Cell& cell);
/// Whether the first rows are a label and then "index:value" pairs.
bool is_libsvm(std::string_view text);

/// Whether no cell is a number or stands for a missing one.
bool is_all_words(const Record& record);

}  // namespace tutti::detail
