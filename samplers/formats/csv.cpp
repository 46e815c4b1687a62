#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/fail.h"
#include "samplers/formats/encoding.h"
#include "samplers/formats/layout.h"
#include "samplers/formats/numbers.h"
#include "samplers/formats/table.h"
#include "samplers/formats/text.h"

namespace tutti::detail {
namespace {

std::string table_text(std::string text, const std::string& path) {
  // Old programs end a file with Ctrl-Z, or pad it with zeros.
  text.erase(text.find_last_not_of(std::string_view("\x1A\0", 2)) + 1);
  if (const std::size_t zero = text.find('\0'); zero != text.npos) {
    fail(ErrorKind::BadData,
         "{} is neither text (line {} holds a zero byte), nor an IDX or .npy file. Save it as CSV "
         "or .npy.",
         path, count_line_ends(text.substr(0, zero)) + 1);
  }
  return text;
}

class DelimitedReader {
 public:
  DelimitedReader(std::string path, std::string text, const ReadOptions& options,
                  const std::string& label_hint)
      : path_(std::move(path)),
        text_(table_text(std::move(text), path_)),
        layout_(find_layout(text_, label_hint.empty() ? options.label : label_hint)) {
    if (layout_.last - layout_.first < 2) {
      fail(ErrorKind::BadData,
           "{} holds no table. It needs rows of features and a label, separated by commas, "
           "semicolons or tabs.",
           path_);
    }
    if (layout_.header) {
      require_shape(*layout_.header);
      for (const Cell& cell : layout_.header->cells) names_.push_back(cell.unescaped());
      names_.resize(layout_.last);
    }
    choose_columns(options, label_hint);
    if (options.decimal == DecimalMark::Auto) {
      find_decimal_mark();
    } else {
      mark_ = options.decimal == DecimalMark::Comma ? ',' : '.';
      mark_reason_ = "as the decimal option says";
    }
  }

  Table read(Notes& notes) const {
    Table table;
    // A row takes a line, and a byte for each cell.
    const std::size_t most_rows =
        std::min(count_line_ends(text_), text_.size() / features_.size()) + 1;
    require_memory(text_.size() + most_rows * features_.size() * sizeof(float), path_);
    table.features = make_matrix(most_rows, features_.size(), DType::Float32);
    float* output = table.features.view().as<float>().data();

    Record row;
    const Labels::Locate locate = [&] { return place(row, label_); };
    for (RecordReader rows = layout_.rows; next_data(rows, row);) {
      require_shape(row);
      for (const std::size_t column : features_) *output++ = feature(row, column);
      const Cell& label = row.cells[label_];
      if (label.text.find('"') == label.text.npos) {
        table.labels.add(label.text, locate);
      } else if (label.quoted || !label.text.starts_with('"')) {
        table.labels.add(label.unescaped(), locate);
      } else {
        fail(ErrorKind::BadData, "{}: the quote in {} is not closed", locate(),
             excerpt(label.text));
      }
    }
    table.features.rows = table.labels.rows();
    check_skipped(table.labels);
    if (table.labels.rows() == 0) fail(ErrorKind::BadData, "{} has no rows of data", path_);

    if (layout_.header) {
      for (const std::size_t column : features_) table.feature_names.push_back(names_[column]);
      table.label_name = names_[label_];
    }
    notes.push_back(describe());
    for (const std::string& name : table.feature_names) {
      if (!is_one_of(lower_case(name), {"id", "index"})) continue;
      notes.push_back(fmt::format("{}: {} is used as a feature. The ignore option leaves it out.",
                                  path_, excerpt(name)));
    }
    return table;
  }

 private:
  std::string name_column(std::size_t column) const {
    const bool is_named = column < names_.size() && !names_[column].empty();
    return fmt::format("column {}{}", column + 1,
                       is_named ? fmt::format(" ({})", excerpt(names_[column])) : "");
  }

  std::string place(const Record& row, std::size_t column) const {
    return fmt::format("{}, line {}, {}", path_, row.line, name_column(column));
  }

  std::string describe() const {
    std::string text = fmt::format("{}: the labels are in {}", path_, name_column(label_));
    text += layout_.header ? fmt::format(", the header is line {}", layout_.header->line)
                           : ", there is no header";
    if (const std::size_t count = layout_.skipped.size(); count > 0) {
      text += fmt::format(", line {}{} skipped", layout_.skipped.front().line,
                          count == 1 ? " is" : fmt::format(" and {} more are", count - 1));
    }
    if (layout_.has_row_names && label_ != layout_.first) {
      text += fmt::format(", column {} only names the rows", layout_.first + 1);
    }
    return text + (mark_ == ',' ? ", the decimal mark is a comma." : ".");
  }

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

  std::size_t find_column(const std::string& name, std::string_view purpose) const {
    if (const auto column = column_by_name(name)) return *column;
    if (const auto column = column_by_number(name, layout_.first, layout_.last)) return *column;
    refuse("{} has no column {} {}. Give a number from {} to {}{}.", path_, excerpt(name), purpose,
           layout_.first + 1, layout_.last,
           layout_.header ? ", or one of " + list_some(names_) : "; it has no header");
  }

  void choose_columns(const ReadOptions& options, const std::string& label_hint) {
    std::vector<bool> ignored(layout_.last);
    for (const std::string& name : options.ignore) ignored[find_column(name, "to ignore")] = true;
    if (const auto hinted = column_by_name(label_hint)) {
      label_ = *hinted;
    } else {
      label_ = find_column(options.label, "for the labels");
      while (options.label.empty() && label_ > layout_.first && ignored[label_]) --label_;
    }
    if (layout_.has_row_names) ignored[layout_.first] = true;
    for (std::size_t column = layout_.first; column < layout_.last; ++column) {
      if (column != label_ && !ignored[column]) features_.push_back(column);
    }
    if (features_.empty()) refuse("{} has no column left for features", path_);
  }

  /// The first number that reads in only one way decides for the whole file.
  void find_decimal_mark() {
    std::string first_doubt;
    bool doubts_comma = false;
    Record row;
    for (RecordReader rows = layout_.rows; next_data(rows, row);) {
      for (const std::size_t column : features_) {
        if (column >= row.last) break;
        const std::string_view text = row.cells[column].text;
        if (std::ranges::none_of(text,
                                 [](char letter) { return letter == '.' || letter == ','; })) {
          continue;
        }
        const bool as_point = parse_number(text, '.').has_value();
        if (as_point != parse_number(text, ',').has_value()) {
          mark_ = as_point ? '.' : ',';
          mark_reason_ = fmt::format("as in {} on line {}", excerpt(text), row.line);
          return;
        }
        if (as_point && first_doubt.empty()) {
          first_doubt = fmt::format("{}: {}", place(row, column), excerpt(text));
          doubts_comma = text.find(',') != text.npos;
        }
      }
    }
    // Failing that, the custom: semicolons go with decimal commas, other separators with points.
    if (first_doubt.empty()) return;
    if (doubts_comma != (layout_.rows.separator() == ';')) {
      fail(ErrorKind::BadData,
           "{} could hold a decimal mark or a separator of thousands, and no other number tells. "
           "Set the decimal option to point or comma.",
           first_doubt);
    }
    mark_ = doubts_comma ? ',' : '.';
    // A file that has both marks, and no number that tells, cannot be read by custom.
    forbidden_ = doubts_comma ? '.' : ',';
  }

  /// Passes over comments, and the headers of files that were joined.
  bool next_data(RecordReader& rows, Record& row) const {
    while (rows.next(row)) {
      if (row.is_comment || (row.cells.front().text.starts_with('#') && is_all_words(row)))
        continue;
      const bool repeats_header =
          layout_.header && !is_numbered_header_ &&
          std::ranges::equal(row.cells, layout_.header->cells, {}, &Cell::text, &Cell::text);
      if (!repeats_header) return true;
    }
    return false;
  }

  void require_shape(const Record& row) const {
    if (row.first < layout_.first) {
      fail(ErrorKind::BadData, "{}: {} stands left of the table, which begins at column {}",
           place(row, row.first), excerpt(row.cells[row.first].text), layout_.first + 1);
    }
    const std::size_t cells = row.last > layout_.last ? row.last : row.cells.size();
    if (cells >= layout_.last && row.last <= layout_.last) return;
    fail(ErrorKind::BadData,
         "{}: this row has {} cell{}, but the table has {} columns. Correct or remove the row.",
         place(row, std::min(cells, layout_.last)), cells, cells == 1 ? "" : "s", layout_.last);
  }

  float feature(const Record& row, std::size_t column) const {
    const std::string_view text = row.cells[column].text;
    const std::optional<double> value = parse_feature(text, mark_);
    const bool is_doubtful = forbidden_ != '\0' && text.find(forbidden_) != text.npos;
    if (value && std::abs(*value) <= std::numeric_limits<float>::max() && !is_doubtful) {
      return static_cast<float>(*value);
    }
    const std::string where = place(row, column);
    if (text.empty()) {
      fail(ErrorKind::BadData, "{}: the cell is empty. Fill it in, or remove the row.", where);
    }
    if (is_doubtful && value) {
      fail(ErrorKind::BadData,
           "{}: {} and an earlier number use different marks. Set the decimal option.", where,
           excerpt(text));
    }
    if (value) {
      fail(ErrorKind::BadData, "{}: {} is not a finite float32. Correct it, or remove the row.",
           where, excerpt(text));
    }
    if (parse_either_way(text)) {
      fail(ErrorKind::BadData, "{}: {} is not a number where the decimal mark is a {}, {}", where,
           excerpt(text), mark_ == '.' ? "point" : "comma", mark_reason_);
    }
    fail(ErrorKind::BadData,
         "{}: {} is not a number. Correct it, or name its column in the label or ignore option.",
         where, excerpt(text));
  }

  /// A row that was taken for part of the header, but has one of the labels, is faulty data.
  void check_skipped(const Labels& labels) const {
    for (const Record& row : layout_.skipped) {
      if (row.is_comment || row.last != layout_.last) continue;
      if (labels.rows() > 0 && !labels.contains(row.cells[label_].text)) continue;
      for (const std::size_t column : features_) feature(row, column);
    }
  }

  std::string path_;
  std::string text_;
  Layout layout_;
  /// A header of numbers cannot be told from a row of data further down.
  bool is_numbered_header_ = layout_.header && !is_all_words(*layout_.header);
  /// By column of the file. Empty without a header.
  std::vector<std::string> names_;
  std::size_t label_ = 0;
  std::vector<std::size_t> features_;
  char mark_ = '.';
  char forbidden_ = '\0';
  std::string mark_reason_ = "which is the default";
};

}  // namespace

Table read_delimited(Input& input, const ReadOptions& options, const std::string& label_hint,
                     Notes& notes) {
  std::string text = input.read_all();
  const Decoder decoder(choose_encoding(options.encoding, text), input.path());
  text = decoder.decode(std::move(text));
  Notes guesses;
  decoder.add_note(guesses);
  try {
    Table table = DelimitedReader(input.path(), std::move(text), options, label_hint).read(notes);
    notes.insert(notes.end(), guesses.begin(), guesses.end());
    return table;
  } catch (const Error& error) {
    // A column's name is not found if the guess has garbled it.
    if (guesses.empty() || error.kind() != ErrorKind::InvalidArgument) throw;
    refuse("{}\n{}", cause_of(error), guesses.front());
  }
}

}  // namespace tutti::detail
