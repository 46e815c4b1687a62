// Which of a table's columns are the features, and which one holds the labels.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "samplers/formats/layout.h"
#include "samplers/formats/table.h"

namespace tutti::detail {

struct Columns {
  std::vector<std::size_t> features = {};
  /// Only rows to classify may have none.
  std::optional<std::size_t> label = {};
  Notes notes = {};
};

/// `names` are by column of the file, and empty without a header.
Columns choose_columns(const std::string& path, const Layout& layout,
                       const std::vector<std::string>& names, const ReadOptions& options,
                       Purpose purpose);

/// The schema's `label_position`, unless that is the last or the label option overrides it.
std::optional<std::size_t> inner_label_position(const ReadOptions& options);

/// For messages: `column 2 ("width")`.
std::string describe_column(const std::vector<std::string>& names, std::size_t column);

/// Whether a column of float32 features holds the rows' numbers: ascending, or all in any order.
bool numbers_the_rows(const Matrix& matrix, std::size_t column);

}  // namespace tutti::detail
