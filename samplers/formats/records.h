// Splitting delimited text into rows of cells.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::detail {

struct Cell {
  /// Without blanks and quotes around it.
  std::string_view text = {};
  bool quoted = false;

  /// With doubled quotes made single.
  std::string unescaped() const;
};

struct Record {
  std::vector<Cell> cells = {};
  /// Where it begins, from 1.
  std::size_t line = 0;
  /// It began with "# ", which is not in its cells.
  bool is_comment = false;
  /// The cells before `first`, and those from `last` on, are empty.
  std::size_t first = 0;
  std::size_t last = 0;
};

/// Follows RFC 4180, and takes any line ends. A copy reads on from the same place by itself.
class RecordReader {
 public:
  /// The separator ' ' stands for any run of spaces and tabs.
  RecordReader(std::string_view text, char separator, std::size_t first_line = 1)
      : rest_(text), separator_(separator), line_(first_line) {}

  /// Reads the next row that is not blank. False at the end.
  bool next(Record& record);

  char separator() const { return separator_; }
  std::size_t bytes_left() const { return rest_.size(); }

 private:
  void read_line(Record& record);
  bool read_quoted(Cell& cell);
  void skip_spaces();
  bool ends_cell(char letter) const;

  std::string_view rest_;
  char separator_;
  std::size_t line_;
};

/// Counts LF, CRLF and CR.
std::size_t count_line_ends(std::string_view text);

}  // namespace tutti::detail
