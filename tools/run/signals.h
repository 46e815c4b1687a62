#pragma once

#include <chrono>
#include <csignal>
#include <optional>
#include <string>

namespace tutti::run {

/// Blocks the signals that the launcher acts on, so that it can wait for them.
class Signals {
 public:
  Signals();

  std::optional<siginfo_t> wait(std::chrono::milliseconds limit) const;
  /// Between fork and exec: gives a rank the mask that the launcher began with.
  void restore() const;

 private:
  sigset_t awaited_{};
  sigset_t original_{};
};

/// Whether a signal asks the job to end.
bool is_stop_request(int signal);

/// "SIGKILL (signal 9)"
std::string describe_signal(int signal);

}  // namespace tutti::run
