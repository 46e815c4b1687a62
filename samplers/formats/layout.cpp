#include "samplers/formats/layout.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <tuple>

#include "samplers/formats/numbers.h"

namespace tutti::detail {
namespace {

using Extent = std::pair<std::size_t, std::size_t>;

/// How much is looked at to judge a file.
constexpr std::size_t kSampleRows = 256;
constexpr std::size_t kSampleBytes = std::size_t{1} << 18;

std::size_t count_numeric(const Record& record) {
  return std::ranges::count_if(record.cells, is_numeric);
}

std::size_t count_filled(const Record& record) {
  return std::ranges::count_if(record.cells, [](const Cell& cell) { return !cell.text.empty(); });
}

/// The columns that most rows fill. Rows with numbers count double, and a tie goes to the wider.
Extent usual_extent(const std::vector<Record>& sample) {
  std::map<Extent, int> votes = {{{0, 1}, 0}};
  for (const Record& row : sample) {
    if (row.last - row.first > 1) votes[{row.first, row.last}] += is_all_words(row) ? 1 : 2;
  }
  return std::ranges::max_element(votes, {},
                                  [](const auto& vote) {
                                    return std::pair(vote.second,
                                                     vote.first.second - vote.first.first);
                                  })
      ->first;
}

/// How well a separator explains the text: the share of numbers in its rows of the usual width.
double score(const RecordReader& reader) {
  const std::vector<Record> sample = sample_of(reader);
  const auto [first, last] = usual_extent(sample);
  if (last - first < 2) return 0;
  double shares = 0;
  for (const Record& row : sample) {
    // The small bonus picks a separator even for a file that has no number at all.
    if (row.last == last) shares += (0.01 + count_numeric(row)) / (row.last - row.first);
  }
  return shares / sample.size();
}

RecordReader choose_separator(std::string_view text, std::optional<char> stated) {
  // Excel's way to name it.
  if (text.starts_with("sep=") && text.find_first_of("\r\n") == 5) {
    return {text.substr(5), stated.value_or(text[4])};
  }
  if (stated) return {text, *stated};
  char best = ',';
  double best_score = 0;
  // "1,5;a" scores the same both ways, so the comma comes after the semicolon and the tab.
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    const double points = score({text, separator});
    if (points <= best_score * 1.01) continue;
    best = separator;
    best_score = points;
  }
  return {text, best};
}

bool holds(const Record& row, const std::string& text) {
  return std::ranges::any_of(row.cells, [&](const Cell& cell) { return cell.unescaped() == text; });
}

bool names_label(const Record& row, const std::string& label) {
  return !label.empty() && !parse_integer(label) && holds(row, label);
}

/// What the caller knows of the header.
struct Hints {
  std::string label;
  /// Columns to ignore, by name or by number.
  std::span<const std::string> ignored;
  /// The header may be all numbers, and have no label's name to tell it by.
  std::span<const std::string> features;
};

/// A first line such as "150,4,setosa,versicolor,virginica": the rows, perhaps the features or the
/// columns, and perhaps the classes' names.
bool counts_rows(const Record& row, RecordReader below, const Layout& layout) {
  const auto count_at = [&](std::size_t column) { return parse_integer(row.cells[column].text); };
  const auto width = static_cast<long>(layout.last - layout.first);
  const std::optional<long> rows = count_at(row.first);
  const std::size_t numbers = std::min<std::size_t>(row.last - row.first, 2);
  if (row.is_comment || !rows || count_numeric(row) != numbers) return false;
  if (numbers == 2 && count_at(row.first + 1) != width && count_at(row.first + 1) != width - 1) {
    return false;
  }
  const std::vector<Record> sample = sample_of(below);
  if (sample.empty()) return false;
  const bool is_all_numbers = count_numeric(sample.back()) == layout.last - layout.first;
  const std::size_t names = row.last - row.first - numbers;
  // Then it is no sample, even if the file has been cut since.
  if (is_all_numbers && names >= 2) return true;
  if (row.last == layout.last && (names == 0 || !is_all_numbers)) return false;
  long found = is_all_words(sample.front()) ? -1 : 0;
  for (Record other; below.next(other);) found += other.is_comment ? 0 : 1;
  return found == *rows;
}

/// Whether a row of words and numbers is like the rows below it, whose columns of words the caller
/// may go on to ignore.
bool is_like_data(const Record& row, const RecordReader& rows) {
  if (is_all_words(row)) return false;
  std::vector<Record> others = sample_of(rows);
  std::erase_if(others, [&](const Record& other) {
    return other.last < row.last ||
           std::ranges::equal(other.cells, row.cells, {}, &Cell::text, &Cell::text);
  });
  bool heads_numbers = false;
  // Numbers that name columns, such as years, are whole and ascend.
  bool could_be_names = true;
  double previous = -1;
  for (std::size_t column = row.first; column < row.last; ++column) {
    const Cell& cell = row.cells[column];
    if (const auto number = parse_either_way(cell.text); number && !is_missing(cell.text)) {
      could_be_names &= *number > previous && *number == std::floor(*number);
      previous = *number;
    }
    if (cell.text.empty() || is_numeric(cell)) continue;
    std::size_t numbers_below = 0;
    for (const Record& other : others) {
      if (other.cells[column].text == cell.text) return true;
      numbers_below += is_numeric(other.cells[column]) ? 1 : 0;
    }
    heads_numbers |= 2 * numbers_below > others.size();
  }
  return !heads_numbers && !could_be_names;
}

/// pandas names columns 0, 1, 2 and so on. With few columns, such a row may as well be data.
bool counts_columns(const Record& row, const RecordReader& rows) {
  std::size_t counted = 0;
  while (row.first + counted < row.last &&
         row.cells[row.first + counted].text == std::to_string(counted)) {
    ++counted;
  }
  const std::size_t width = row.last - row.first;
  if (counted == width) return width >= 4;
  const Cell& label = row.cells[row.last - 1];
  if (counted + 1 != width || width < 3 || is_numeric(label)) return false;
  // The last column has a name of its own, unless that word is the label of other rows.
  return std::ranges::none_of(sample_of(rows), [&](const Record& other) {
    return other.line != row.line && other.cells[other.last - 1].text == label.text;
  });
}

bool could_be_header(const Record& row, const Layout& layout, const Hints& hints) {
  const std::string& label = hints.label;
  const auto is_in_row = [&](const std::string& name) { return holds(row, name); };
  if (!layout.header && !hints.features.empty() && std::ranges::all_of(hints.features, is_in_row)) {
    return true;
  }
  const std::size_t filled = count_filled(row);
  if (filled < 2 || filled + 1 < layout.last - layout.first) return false;
  if (row.is_comment && row.last != layout.last) return false;
  if (names_label(row, label) || (!layout.header && counts_columns(row, layout.rows))) return true;
  // A label may be a word in any row, so only the features tell a header from data.
  const std::size_t column =
      column_by_number(label, layout.first, layout.last).value_or(layout.last - 1);
  if (column < row.last && is_numeric(row.cells[column])) return false;
  const std::size_t numeric = count_numeric(row);
  if (layout.header) return numeric == 0;
  if (2 * numeric >= filled - 1) return false;
  const auto is_named = [&](const std::string& name) { return names_label(row, name); };
  return row.is_comment || std::ranges::any_of(hints.ignored, is_named) ||
         !is_like_data(row, layout.rows);
}

/// Below the header only rows without any number are skipped, so that a faulty row is reported.
bool is_title(const Record& row, const Layout& layout) {
  if (row.is_comment || is_all_words(row)) return true;
  const bool is_short = count_filled(row) <= 2 && row.last < layout.last;
  return !layout.header && is_short && !is_numeric(row.cells[row.first]);
}

/// Of several lines above the data, the one that ranks highest holds the names.
auto rank_header(const Record& row, const Layout& layout, const std::string& label) {
  return std::tuple(names_label(row, label), !row.is_comment, row.last == layout.last,
                    is_all_words(row), count_filled(row));
}

bool has_row_names(const Layout& layout) {
  if (!layout.header || layout.last - layout.first < 3) return false;
  const std::string_view name = layout.header->cells[layout.first].text;
  if (!name.empty() && name != "Unnamed: 0") return false;
  return std::ranges::all_of(sample_of(layout.rows), [&](const Record& row) {
    const Cell& cell = row.cells[std::min(layout.first, row.last - 1)];
    return !is_numeric(cell) || parse_integer(cell.text);
  });
}

/// Leaves `layout.header` unset if no row begins at `line`.
void take_header(Layout& layout, std::size_t line) {
  Record row;
  while (row.line < line) {
    if (!layout.rows.next(row)) return;
  }
  if (row.line == line) layout.header = row;
}

void skip_count_line(Layout& layout) {
  RecordReader below = layout.rows;
  Record row;
  if (!below.next(row) || !counts_rows(row, below, layout)) return;
  layout.count_line = row.line;
  layout.rows = below;
  std::tie(layout.first, layout.last) = usual_extent(sample_of(layout.rows));
}

/// Also passes over titles and units.
void guess_header(Layout& layout, const Hints& hints) {
  constexpr std::size_t kMostHeaderLines = 4;
  std::size_t header_lines = 0;
  RecordReader second_line = layout.rows;
  RecordReader reader = layout.rows;
  for (Record row; reader.next(row); layout.rows = reader) {
    if (!row.is_comment && row.last == layout.last && could_be_header(row, layout, hints)) {
      if (++header_lines == 2) second_line = layout.rows;
      if (header_lines > kMostHeaderLines) {
        layout.rows = second_line;  // They are data after all, whose faults must be reported.
        break;
      }
    }
    if (could_be_header(row, layout, hints)) {
      if (!layout.header) {
        layout.header = row;
        continue;
      }
      if (rank_header(row, layout, hints.label) >
          rank_header(*layout.header, layout, hints.label)) {
        std::swap(row, *layout.header);
      }
    } else if (!is_title(row, layout)) {
      break;
    }
    if (layout.skipped.size() < kSampleRows) layout.skipped.push_back(row);
  }
}

}  // namespace

bool is_numeric(const Cell& cell) {
  return !cell.text.empty() &&
         (parse_feature(cell.text, '.') || parse_number(cell.text, ',') || is_missing(cell.text));
}

std::vector<Record> sample_of(RecordReader reader) {
  const std::size_t size = reader.bytes_left();
  std::vector<Record> sample;
  for (Record record; sample.size() < kSampleRows && reader.next(record);) {
    if (!record.is_comment) sample.push_back(record);
    if (sample.size() >= 8 && size - reader.bytes_left() > kSampleBytes) break;
  }
  return sample;
}

bool is_libsvm(std::string_view text) {
  bool is_telling = false;
  for (const Record& row : sample_of({text, ' '})) {
    if (row.cells[row.first].text.find_first_not_of("0123456789+-.,eE") != text.npos) return false;
    for (std::size_t column = row.first + 1; column < row.last; ++column) {
      const std::string_view pair = row.cells[column].text;
      if (pair.starts_with('#')) break;
      const std::size_t colon = pair.find(':');
      if (colon == pair.npos) return false;
      const std::string_view index = pair.substr(0, colon);
      const std::string_view value = pair.substr(colon + 1);
      if ((!parse_integer(index) && index != "qid") || !parse_number(value, '.')) return false;
      // One pair of whole numbers may as well be a time of day, or a ratio.
      is_telling |= column > row.first + 1 || value.find('.') != value.npos;
    }
  }
  return is_telling;
}

bool is_all_words(const Record& record) { return std::ranges::none_of(record.cells, is_numeric); }

std::optional<std::size_t> column_by_number(const std::string& label, std::size_t first,
                                            std::size_t last) {
  const std::optional<long> number = label.empty() ? -1 : parse_integer(label);
  if (!number) return {};
  const std::size_t column = *number < 0 ? last + *number : *number - 1;
  if (column < first || column >= last) return {};
  return column;
}

Layout find_layout(std::string_view text, const ReadOptions& options, Purpose purpose) {
  Layout layout{.rows = choose_separator(text, options.separator)};
  if (options.header_line.value_or(0) > 0) take_header(layout, *options.header_line);
  std::tie(layout.first, layout.last) = usual_extent(sample_of(layout.rows));
  if (!options.header_line) {
    Hints hints{options.label, options.ignore, {}};
    if (options.schema) {
      if (!options.schema->label_name.empty()) hints.label = options.schema->label_name;
      if (purpose == Purpose::Prediction) hints.features = options.schema->feature_names;
    }
    skip_count_line(layout);
    guess_header(layout, hints);
  }
  if (layout.header) {
    layout.first = std::min(layout.first, layout.header->first);
    layout.last = std::max(layout.last, layout.header->last);
  }
  layout.has_row_names = has_row_names(layout);
  return layout;
}

}  // namespace tutti::detail
