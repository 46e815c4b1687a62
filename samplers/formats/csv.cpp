#include <algorithm>
#include <cctype>
#include <cmath>
#include <limits>

#include "core/base/fail.h"
#include "samplers/formats/column_names.h"
#include "samplers/formats/columns.h"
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

Layout checked_layout(std::string_view text, const std::string& path, const ReadOptions& options,
                      Purpose purpose) {
  if (const std::optional<char> letter = options.separator) {
    const auto code = static_cast<unsigned char>(*letter);
    if (code > 0x7F || std::isalnum(code) != 0 || code == '"' || code == '\r' || code == '\n') {
      refuse("the separator cannot be a letter, a digit, a quote or a line end, and must be ASCII");
    }
  } else if (options.ignore.empty() && is_libsvm(text)) {
    fail(ErrorKind::BadData,
         "{} is in the sparse LIBSVM (SVMlight) format, which is not read. Save it as CSV or .npy, "
         "for example through scikit-learn's load_svmlight_file.",
         path);
  }
  Layout layout = find_layout(text, options, purpose);
  if (options.header_line.value_or(0) > 0 && !layout.header) {
    refuse("{} has no row that begins at line {}. Set the header option to the header's line.",
           path, *options.header_line);
  }
  const bool needs_one_column = purpose == Purpose::Prediction && options.schema->features == 1;
  if (layout.last - layout.first < 2 && !needs_one_column) {
    fail(ErrorKind::BadData,
         "{} holds no table. It needs rows of {}, separated by commas, semicolons, tabs or what "
         "the separator option says.",
         path, purpose == Purpose::Prediction ? "features" : "features and a label");
  }
  return layout;
}

class DelimitedReader {
 public:
  DelimitedReader(std::string path, std::string text, const ReadOptions& options, Purpose purpose)
      : path_(std::move(path)),
        text_(table_text(std::move(text), path_)),
        purpose_(purpose),
        layout_(checked_layout(text_, path_, options, purpose)) {
    if (layout_.header) {
      require_shape(*layout_.header);
      for (const Cell& cell : layout_.header->cells) names_.push_back(cell.unescaped());
      names_.resize(layout_.last);
    }
    columns_ = choose_columns(path_, layout_, names_, options, purpose);
    if (options.decimal == DecimalMark::Auto) {
      find_decimal_mark();
    } else {
      mark_ = options.decimal == DecimalMark::Comma ? ',' : '.';
      mark_reason_ = "as the decimal option says";
      mark_is_stated_ = true;
    }
  }

  Table read(Notes& notes) const {
    Table table;
    // A row takes a line, and a byte for each cell.
    const std::size_t most_rows =
        std::min(count_line_ends(text_), text_.size() / columns_.features.size()) + 1;
    require_room(text_.size() + most_rows * columns_.features.size() * sizeof(float), path_);
    table.features = make_matrix(most_rows, columns_.features.size(), DType::Float32);
    float* output = table.features.view().as<float>().data();

    Record row;
    std::size_t count = 0;
    const Labels::Locate locate = [&] { return place(row, *columns_.label); };
    std::optional<char> label_mark;
    const Labels::Parse parse = [&](std::string_view text) {
      const std::optional<double> as_point = parse_number(text, '.');
      const std::optional<double> as_comma = parse_number(text, ',');
      if (!as_point || !as_comma || as_point == as_comma) return as_point ? as_point : as_comma;
      if (!label_mark) label_mark = find_label_mark(text);
      return label_mark == '.' ? as_point : as_comma;
    };
    for (RecordReader rows = layout_.rows; next_data(rows, row); ++count) {
      require_shape(row);
      for (const std::size_t column : columns_.features) *output++ = feature(row, column);
      if (!columns_.label) continue;
      const Cell& label = row.cells[*columns_.label];
      if (purpose_ == Purpose::Prediction && is_missing(label.text)) continue;
      if (label.text.find('"') == label.text.npos) {
        table.labels.add(label.text, locate, parse);
      } else if (label.quoted || !label.text.starts_with('"')) {
        table.labels.add(label.unescaped(), locate, parse);
      } else {
        fail(ErrorKind::BadData, "{}: the quote in {} is not closed", locate(),
             excerpt(label.text));
      }
    }
    table.features.rows = count;
    if (columns_.label) check_skipped(table.labels);
    if (count == 0) fail(ErrorKind::BadData, "{} has no rows of data", path_);

    if (layout_.header) {
      for (const std::size_t column : columns_.features)
        table.feature_names.push_back(names_[column]);
      if (columns_.label) table.label_name = names_[*columns_.label];
    }
    if (columns_.label) {
      table.label_position =
          std::ranges::lower_bound(columns_.features, *columns_.label) - columns_.features.begin();
    }
    notes.push_back(describe());
    notes.insert(notes.end(), columns_.notes.begin(), columns_.notes.end());
    // Among rows to classify, an id may be the column too many that passes for having labels.
    const bool is_doubtful = purpose_ == Purpose::Prediction && columns_.label;
    if (purpose_ == Purpose::Training || is_doubtful) note_ids(table.features, notes);
    return table;
  }

 private:
  std::string name_column(std::size_t column) const { return describe_column(names_, column); }

  std::string place(const Record& row, std::size_t column) const {
    return fmt::format("{}, line {}, {}", path_, row.line, name_column(column));
  }

  std::string describe() const {
    std::string text =
        path_ + (columns_.label ? ": the labels are in " + name_column(*columns_.label)
                                : ": no labels are read");
    text += layout_.header ? fmt::format(", the header is line {}", layout_.header->line)
                           : ", there is no header";
    if (layout_.count_line) {
      text +=
          fmt::format(", line {} counts the rows and is skipped as a title", *layout_.count_line);
    }
    if (const std::size_t count = layout_.skipped.size(); count > 0) {
      text += fmt::format(", line {}{} skipped", layout_.skipped.front().line,
                          count == 1 ? " is" : fmt::format(" and {} more are", count - 1));
    }
    if (layout_.has_row_names && columns_.label != layout_.first) {
      text += fmt::format(", column {} only names the rows", layout_.first + 1);
    }
    return text + (mark_ == ',' ? ", the decimal mark is a comma." : ".");
  }

  /// A model can learn its rows by heart from an id, and in a sorted file even their labels.
  void note_ids(const Matrix& matrix, Notes& notes) const {
    for (std::size_t at = 0; at < columns_.features.size(); ++at) {
      const std::size_t column = columns_.features[at];
      std::string subject;
      if (layout_.header && is_id_name(names_[column])) {
        subject = excerpt(names_[column]);
      } else if (columns_.features.size() > 1 && numbers_the_rows(matrix, at)) {
        subject = name_column(column) + ", which counts the rows,";
      } else {
        continue;
      }
      notes.push_back(fmt::format("{}: {} is used as a feature. The ignore option leaves it out.",
                                  path_, subject));
    }
  }

  /// For a label such as 1,000. Another label may tell, or else the features, or else the custom.
  char find_label_mark(std::string_view doubtful) const {
    if (mark_is_stated_) return mark_;
    Record row;
    for (RecordReader rows = layout_.rows; next_data(rows, row);) {
      if (*columns_.label >= row.last) continue;
      const std::string_view text = row.cells[*columns_.label].text;
      const bool as_point = parse_number(text, '.').has_value();
      if (as_point != parse_number(text, ',').has_value()) return as_point ? '.' : ',';
    }
    if (features_have_marks_) return mark_;
    return layout_.rows.separator() == ';' && doubtful.find(',') != doubtful.npos ? ',' : '.';
  }

  /// The first number that reads in only one way decides for the whole file.
  void find_decimal_mark() {
    std::string first_doubt;
    bool doubts_comma = false;
    Record row;
    for (RecordReader rows = layout_.rows; next_data(rows, row);) {
      for (const std::size_t column : columns_.features) {
        if (column >= row.last) break;
        const std::string_view text = row.cells[column].text;
        if (std::ranges::none_of(text,
                                 [](char letter) { return letter == '.' || letter == ','; })) {
          continue;
        }
        const bool as_point = parse_number(text, '.').has_value();
        features_have_marks_ = true;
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
      if (labels.rows() > 0 && !labels.contains(row.cells[*columns_.label].text)) continue;
      for (const std::size_t column : columns_.features) feature(row, column);
    }
  }

  std::string path_;
  std::string text_;
  Purpose purpose_;
  Layout layout_;
  /// A header of numbers cannot be told from a row of data further down.
  bool is_numbered_header_ = layout_.header && !is_all_words(*layout_.header);
  /// By column of the file. Empty without a header.
  std::vector<std::string> names_;
  Columns columns_;
  char mark_ = '.';
  bool mark_is_stated_ = false;
  bool features_have_marks_ = false;
  char forbidden_ = '\0';
  std::string mark_reason_ = "which is the default";
};

}  // namespace

Table read_delimited(Input& input, const ReadOptions& options, Purpose purpose, Notes& notes) {
  std::string text = input.read_all();
  const Decoder decoder(choose_encoding(options.encoding, text), input.path());
  text = decoder.decode(std::move(text));
  Notes guesses;
  decoder.add_note(guesses);
  try {
    Table table = DelimitedReader(input.path(), std::move(text), options, purpose).read(notes);
    notes.insert(notes.end(), guesses.begin(), guesses.end());
    return table;
  } catch (const Error& error) {
    // A column's name is not found if the guess has garbled it.
    if (guesses.empty() || error.kind() != ErrorKind::InvalidArgument) throw;
    refuse("{}\n{}", cause_of(error), guesses.front());
  }
}

}  // namespace tutti::detail
