#include "samplers/formats/records.h"

#include <algorithm>

#include "samplers/formats/text.h"

namespace tutti::detail {

std::string Cell::unescaped() const {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    plain += text[at];
    if (quoted && text[at] == '"') ++at;
  }
  return plain;
}

std::size_t count_line_ends(std::string_view text) {
  std::size_t count = std::ranges::count(text, '\n');
  for (std::size_t at = text.find('\r'); at != text.npos; at = text.find('\r', at + 1)) {
    if (!text.substr(at).starts_with("\r\n")) ++count;
  }
  return count;
}

bool RecordReader::next(Record& record) {
  while (!rest_.empty()) {
    read_line(record);
    const std::vector<Cell>& cells = record.cells;
    record.first = 0;
    record.last = cells.size();
    while (record.last > 0 && cells[record.last - 1].text.empty()) --record.last;
    while (record.first < record.last && cells[record.first].text.empty()) ++record.first;
    if (record.last > 0) return true;
  }
  return false;
}

void RecordReader::read_line(Record& record) {
  record.cells.clear();
  record.line = line_;
  skip_spaces();
  record.is_comment = rest_.starts_with("# ");
  if (record.is_comment) rest_.remove_prefix(2);
  while (true) {
    skip_spaces();
    Cell& cell = record.cells.emplace_back();
    if (!rest_.starts_with('"') || record.is_comment || !read_quoted(cell)) {
      std::size_t length = 0;
      while (length < rest_.size() && !ends_cell(rest_[length])) ++length;
      cell.text = trim(rest_.substr(0, length));
      rest_.remove_prefix(length);
      if (cell.text.size() > 2 && cell.text.front() == '\'' && cell.text.back() == '\'') {
        cell.text = cell.text.substr(1, cell.text.size() - 2);
      }
    }
    if (rest_.empty()) return;
    const char end = rest_.front();
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
    if (end == '\n' || end == '\r') break;
  }
  ++line_;
}

/// False, and consumes nothing, unless the quote closes at the end of a cell.
bool RecordReader::read_quoted(Cell& cell) {
  std::size_t close = rest_.find('"', 1);
  while (close != rest_.npos && rest_.substr(close).starts_with("\"\"")) {
    close = rest_.find('"', close + 2);
  }
  if (close == rest_.npos) return false;
  std::size_t end = close + 1;
  while (end < rest_.size() && !ends_cell(rest_[end])) ++end;
  if (!trim(rest_.substr(close + 1, end - close - 1)).empty()) return false;

  const std::string_view inside = rest_.substr(1, close - 1);
  cell = {.text = trim(inside), .quoted = true};
  line_ += count_line_ends(inside);
  rest_.remove_prefix(end);
  return true;
}

void RecordReader::skip_spaces() {
  while (rest_.starts_with(' ') || (rest_.starts_with('\t') && separator_ != '\t')) {
    rest_.remove_prefix(1);
  }
}

bool RecordReader::ends_cell(char letter) const {
  return letter == separator_ || letter == '\n' || letter == '\r' ||
         (letter == '\t' && separator_ == ' ');
}

}  // namespace tutti::detail
