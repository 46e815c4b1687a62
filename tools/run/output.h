// Passing the ranks' output on in whole lines.
#pragma once

#include <future>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "core/base/descriptor.h"

namespace tutti::run {

/// A line of the launcher's own.
void report(std::string_view text);

/// Whether standard output or error is a pipe or a socket whose reader has left.
bool has_reader_left();

class Output {
 public:
  Output();
  ~Output();

  /// Returns the end that a rank writes to; its lines go to `destination`, behind `prefix`. It is
  /// a terminal if `destination` is one, so that the rank can tell, and draw a progress bar.
  detail::Descriptor add_stream(int destination, std::string prefix);

  /// Starts a thread, so that a slow reader holds up the ranks but never the handling of signals.
  void start();
  /// Waits a moment for all streams to end and be passed on. True once they are. No stream may be
  /// added afterwards.
  bool wait_briefly();
  /// Why output was lost, or empty. Only after `wait_briefly` gave true.
  const std::string& failure() const { return failure_; }

 private:
  struct Stream {
    detail::Descriptor source;
    int destination = 0;
    bool on_terminal = false;
    std::string prefix;
    std::string unfinished;
  };

  void seal();
  void pump();
  void take(Stream& stream);
  void write(int destination, std::string_view text);

  /// Wakes the thread when one of the next two has changed.
  detail::Descriptor news_;
  std::mutex mutex_;
  std::vector<Stream> added_;
  bool is_sealed_ = false;

  // The thread's.
  std::vector<Stream> streams_;
  /// Whether the terminal shows an unfinished line.
  bool previewing_ = false;
  std::string failure_;
  std::thread thread_;
  std::future<void> pump_;
};

}  // namespace tutti::run
