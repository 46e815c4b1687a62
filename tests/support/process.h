// Running real programs from a test.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tutti::test {

/// Variables to set, on top of the test's own.
using Variables = std::map<std::string, std::string>;

struct Finished {
  /// The exit code, or 128 plus the signal, as in a shell.
  int status = 0;
  std::string out;
  std::string err;
};

/// A program that runs beside the test, with empty input. The destructor kills it.
class Process {
 public:
  explicit Process(const std::vector<std::string>& command, const Variables& variables = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t id() const { return id_; }
  /// What it has written so far.
  std::string out() const;
  std::string err() const;
  Finished wait();

 private:
  int out_;
  int err_;
  pid_t id_ = -1;
  std::optional<int> status_;
};

Finished run(const std::vector<std::string>& command, const Variables& variables = {});

/// The children of `launcher` whose program has this name, oldest first.
std::vector<pid_t> ranks_under(const Process& launcher, const std::string& name);

/// Polls until `condition` holds. False if it does not within a minute.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);

std::vector<std::string> lines_of(const std::string& text);

}  // namespace tutti::test
