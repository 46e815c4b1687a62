#pragma once

#include <chrono>
#include <cstdio>
#include <string>

#include <tutti/comm.h>

/// "1:05", or "2:01:05".
std::string clock_time(double seconds);
/// "[=====               ]  25%"
std::string progress_bar(double done, double total);

/// Where rank 0 prints notes, rows of JSON and, on a terminal, a progress bar. On other ranks it
/// does nothing.
class Console {
 public:
  /// Where rows or other results take standard output, notes and the bar go to standard error.
  Console(const tutti::Communicator& world, bool is_output_taken);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  void note(const std::string& text);

  /// Collective. Throws if anything could not be written. Rank 0 alone cannot throw at once, as the
  /// others would go on to their next call.
  void check_written() const;
  /// Collective. Whether `check_written` would throw.
  bool has_lost_output() const;

 protected:
  using Clock = std::chrono::steady_clock;

  void put_row(const std::string& row);
  /// Whether there is a terminal, and its bar is missing or out of date.
  bool is_bar_due() const;
  void draw_bar(const std::string& line);

 private:
  void put(std::FILE* stream, const std::string& text);
  void draw(const std::string& line);

  tutti::Communicator world_;
  std::FILE* text_;
  bool has_bar_;
  bool bar_shows_ = false;
  Clock::time_point next_drawing_;
  /// Why the first write failed, if one has.
  std::string write_error_;
};
