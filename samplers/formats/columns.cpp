#include "samplers/formats/columns.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/fail.h"
#include "samplers/formats/column_names.h"
#include "samplers/formats/numbers.h"
#include "samplers/formats/text.h"

namespace tutti::detail {
namespace {

/// What the first rows show of a column.
struct ColumnValues {
  bool has_words = false;
  bool has_fractions = false;
  /// Small whole numbers that repeat.
  bool are_class_numbers = false;
};

ColumnValues values_in(const std::vector<Record>& sample, std::size_t column) {
  ColumnValues values;
  std::set<double> numbers;
  std::size_t words = 0;
  for (const Record& row : sample) {
    if (column >= row.last || is_missing(row.cells[column].text)) continue;
    const std::string_view text = row.cells[column].text;
    std::optional<double> number = parse_feature(text, '.');
    if (!number) number = parse_number(text, ',');
    if (number && std::isfinite(*number)) numbers.insert(*number);
    if (number && *number != std::floor(*number)) values.has_fractions = true;
    if (!number) ++words;
  }
  values.has_words = 2 * words > sample.size();
  if (numbers.empty() || values.has_fractions) return values;
  const bool repeat = numbers.size() <= std::max<std::size_t>(2, sample.size() / 2);
  const double highest = std::max(2.0 * numbers.size(), 10.0);
  values.are_class_numbers = repeat && *numbers.begin() >= -1 && *numbers.rbegin() <= highest;
  return values;
}

class ColumnChooser {
 public:
  ColumnChooser(const std::string& path, const Layout& layout,
                const std::vector<std::string>& names, const ReadOptions& options)
      : path_(path), layout_(layout), names_(names), options_(options), ignored_(layout.last) {}

  Columns with_labels(Purpose purpose) {
    for (const std::string& name : options_.ignore) ignored_[find_column(name, "to ignore")] = true;
    columns_.label = known_label();
    if (!columns_.label) columns_.label = label_by_position();
    if (!columns_.label) {
      std::size_t label = find_column(options_.label, "for the labels");
      while (options_.label.empty() && label > layout_.first && ignored_[label]) --label;
      columns_.label = label;
      if (options_.label.empty() && purpose == Purpose::Training) weigh_label_names();
    }
    return finish();
  }

  /// The file may have or lack the training set's labels, and its ignored columns.
  Columns without_labels() {
    const DataSchema& schema = *options_.schema;
    if (const auto label = known_label()) ignored_[*label] = true;
    const bool by_name = !names_.empty() && !schema.feature_names.empty();
    std::vector<std::string> numbers;
    for (const std::string& name : options_.ignore) {
      if (const auto column = column_by_name(name)) {
        ignored_[*column] = true;
      } else if (parse_integer(name) && !by_name) {
        numbers.push_back(name);
      }
    }
    const std::size_t width = free_columns().size();
    if (by_name || width <= schema.features) return finish();
    if (width == schema.features + numbers.size() + 1 && names_a_column(options_.label)) {
      return with_labels(Purpose::Prediction);
    }
    // The numbers count the training set's columns, among which the labels were. Unless these
    // came last, only the option tells which column that was.
    if (inner_label_position(options_)) return finish();
    const std::optional<std::size_t> label =
        column_by_number(options_.label, layout_.first, layout_.last + 1);
    for (const std::string& number : numbers) {
      const auto column = column_by_number(number, layout_.first, layout_.last + 1);
      if (!label || !column || column == label) continue;
      ignored_[*column > *label ? *column - 1 : *column] = true;
    }
    return finish();
  }

 private:
  /// An exact match, or else one but for case.
  std::optional<std::size_t> column_by_name(const std::string& name) const {
    if (name.empty()) return {};
    for (const bool exact : {true, false}) {
      const auto matches = [&](const std::string& other) {
        return exact ? other == name : lower_case(other) == lower_case(name);
      };
      const auto count = std::ranges::count_if(names_, matches);
      if (count > 1) {
        refuse("{} has {} columns named {}. Give the labels' column by number.", path_, count,
               excerpt(name));
      }
      if (count == 1) return std::ranges::find_if(names_, matches) - names_.begin();
    }
    return {};
  }

  bool names_a_column(const std::string& name) const {
    return column_by_name(name) || column_by_number(name, layout_.first, layout_.last);
  }

  std::size_t find_column(const std::string& name, std::string_view purpose) const {
    if (const auto column = column_by_name(name)) return *column;
    if (const auto column = column_by_number(name, layout_.first, layout_.last)) return *column;
    refuse("{} has no column {} {}. Give a number from {} to {}{}.", path_, excerpt(name), purpose,
           layout_.first + 1, layout_.last,
           layout_.header ? ", or one of " + list_some(names_) : "; it has no header");
  }

  /// The column with the name that the training set's labels had.
  std::optional<std::size_t> known_label() const {
    return options_.schema ? column_by_name(options_.schema->label_name) : std::nullopt;
  }

  std::optional<std::size_t> label_by_position() const {
    const std::optional<std::size_t> position = inner_label_position(options_);
    const std::vector<std::size_t> columns = free_columns();
    if (!position || *position >= columns.size()) return {};
    return columns[*position];
  }

  std::vector<std::size_t> free_columns() const {
    std::vector<std::size_t> columns;
    for (std::size_t column = layout_.first + (layout_.has_row_names ? 1 : 0);
         column < layout_.last; ++column) {
      if (column != columns_.label && !ignored_[column]) columns.push_back(column);
    }
    return columns;
  }

  LabelLikeness likeness_of(std::size_t column) const {
    const auto is_x = [](const std::string& name) { return lower_case(name) == "x"; };
    const bool is_coordinate =
        lower_case(names_[column]) == "y" && std::ranges::any_of(names_, is_x);
    return is_coordinate ? LabelLikeness::None : label_likeness(names_[column]);
  }

  /// Moves the labels from the last column to one that is named like them. But "class" is a feature
  /// of the Titanic's passengers, so a last column that looks like classes yields only to "label".
  void weigh_label_names() {
    if (names_.empty()) return;
    const std::size_t last = *columns_.label;
    std::vector<std::size_t> rivals = free_columns();
    const std::vector<Record> sample = sample_of(layout_.rows);
    std::erase_if(rivals, [&](std::size_t column) {
      return likeness_of(column) == LabelLikeness::None || values_in(sample, column).has_fractions;
    });
    if (rivals.empty()) return;
    const auto likeness = [&](std::size_t column) { return likeness_of(column); };
    const LabelLikeness best = likeness(std::ranges::max(rivals, {}, likeness));
    std::erase_if(rivals, [&](std::size_t column) { return likeness(column) != best; });
    if (likeness(last) > best) return;

    const ColumnValues values = values_in(sample, last);
    const bool is_in_series = std::ranges::any_of(
        names_, [&](const std::string& other) { return are_in_series(names_[last], other); });
    const bool looks_like_classes = values.are_class_numbers && !is_in_series;
    if (likeness(last) != LabelLikeness::None ||
        (best != LabelLikeness::Plain && (looks_like_classes || values.has_words))) {
      columns_.notes.push_back(fmt::format(
          "{}: {} is used as a feature, though it is named like a label. The label option "
          "chooses it.",
          path_, describe_column(names_, rivals.front())));
      return;
    }
    if (values.has_words) rivals.push_back(last);  // Words cannot be a feature.
    if (rivals.size() > 1) {
      refuse("{}: either {} or {} could hold the labels. Set the label option.", path_,
             describe_column(names_, rivals[0]), describe_column(names_, rivals[1]));
    }
    columns_.label = rivals.front();
    columns_.notes.push_back(
        fmt::format("{}: {} is named like a label, so the last column is a feature. The label "
                    "option chooses another.",
                    path_, excerpt(names_[rivals.front()])));
  }

  Columns finish() {
    columns_.features = free_columns();
    if (options_.schema && !names_.empty()) keep_known_features(options_.schema->feature_names);
    if (columns_.features.empty()) refuse("{} has no column left for features", path_);
    return std::move(columns_);
  }

  /// If the file has all of the training set's features, its other columns are of no use.
  void keep_known_features(const std::vector<std::string>& known) {
    std::set<std::string> wanted;
    for (const std::string& name : known) wanted.insert(lower_case(name));
    std::vector<std::size_t> kept;
    std::vector<std::string> others;
    for (const std::size_t column : columns_.features) {
      if (wanted.contains(lower_case(names_[column]))) {
        kept.push_back(column);
      } else {
        others.push_back(names_[column]);
      }
    }
    if (known.empty() || others.empty() || kept.size() != known.size()) return;
    columns_.features = kept;
    columns_.notes.push_back(fmt::format("{}: left out, as no feature of the training set: {}.",
                                         path_, list_some(others)));
  }

  const std::string& path_;
  const Layout& layout_;
  const std::vector<std::string>& names_;
  const ReadOptions& options_;
  std::vector<bool> ignored_;
  Columns columns_;
};

}  // namespace

Columns choose_columns(const std::string& path, const Layout& layout,
                       const std::vector<std::string>& names, const ReadOptions& options,
                       Purpose purpose) {
  ColumnChooser chooser(path, layout, names, options);
  return purpose == Purpose::Prediction ? chooser.without_labels() : chooser.with_labels(purpose);
}

std::optional<std::size_t> inner_label_position(const ReadOptions& options) {
  if (!options.schema || !options.label.empty()) return {};
  const std::optional<std::size_t> position = options.schema->label_position;
  return position == options.schema->features ? std::nullopt : position;
}

std::string describe_column(const std::vector<std::string>& names, std::size_t column) {
  const bool is_named = column < names.size() && !names[column].empty();
  return fmt::format("column {}{}", column + 1,
                     is_named ? fmt::format(" ({})", excerpt(names[column])) : "");
}

bool numbers_the_rows(const Matrix& matrix, std::size_t column) {
  const std::span<const float> values = matrix.view().as<float>();
  const auto at = [&](std::size_t row) -> double { return values[row * matrix.columns + column]; };
  const auto holds_for_all = [&](const auto& test) {
    for (std::size_t row = 1; row < matrix.rows; ++row) {
      if (at(row) != std::floor(at(row)) || !test(row)) return false;
    }
    return true;
  };
  // A short column may ascend or be a permutation by chance.
  if (matrix.rows < 10) {
    return matrix.rows >= 3 && holds_for_all([&](auto row) { return at(row) == at(row - 1) + 1; });
  }
  // From 2^24 on, a float32 no longer tells neighbours apart.
  const auto ascends = [&](std::size_t row) {
    return at(row) > at(row - 1) || (at(row) == at(row - 1) && at(row) >= 0x1p24);
  };
  if (holds_for_all(ascends) && at(0) < at(matrix.rows - 1)) return true;

  double lowest = at(0);
  double highest = at(0);
  std::vector<bool> seen(2 * matrix.rows);
  seen[matrix.rows] = true;
  return holds_for_all([&](std::size_t row) {
    lowest = std::min(lowest, at(row));
    highest = std::max(highest, at(row));
    if (highest - lowest >= matrix.rows) return false;
    auto is_seen = seen[static_cast<std::size_t>(at(row) - at(0) + matrix.rows)];
    if (is_seen) return false;
    is_seen = true;
    return true;
  });
}

}  // namespace tutti::detail
