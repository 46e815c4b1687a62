// Records what one rank of a job does: for TUTTI_TRACE, and for telling its last calls on failure.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <tutti/comm.h>

#include "core/base/descriptor.h"
#include "core/base/stopwatch.h"
#include "core/trace/timeline.h"

namespace tutti::detail {

/// Any thread may call it. Trouble with the file is a warning: no job fails for its trace.
class Tracer {
 public:
  /// What this rank tells the others at start-up. One rank's TUTTI_TRACE serves them all, since
  /// launchers do not always pass variables on to other hosts.
  static std::string request();
  /// Null unless there is something to record.
  static std::shared_ptr<Tracer> create(const std::vector<std::string>& requests, int rank,
                                        const JobInfo& job);

  Tracer(std::string path, std::uint64_t birth, int rank, JobInfo job);
  ~Tracer();

  /// Keeps a line on a call that is made, for `job_failed`.
  void note_call(std::string line);
  // Each of these adds an event that began at `start` and ends now. `name` is a literal.
  /// An async call, which belongs to no thread.
  void add_async(const char* name, Clock::time_point start, std::string detail);
  /// Time for which this thread was blocked.
  void add_wait(const char* name, Clock::time_point start, std::string detail);
  void add_span(const char* name, Clock::time_point start, std::string detail);

  /// Prints the last calls and writes the timeline now: the launcher may soon kill this process.
  void job_failed(const Error& error) noexcept;
  /// Ends the recording. Empty if there is none, or it has ended before.
  std::optional<TracePart> take_part();
  /// Adds `parts` to the file that this rank's host sees.
  void write(const std::vector<TracePart>& parts) const noexcept;
  /// Calls `take_part` and `write`, in case nobody collects this rank's part.
  void write_own_part() noexcept;

 private:
  void add(const char* name, Clock::time_point start, int thread, std::string detail);

  const ProcessMark process_;
  const std::string path_;
  /// When the job began, in nanoseconds of the calendar. It also tells the job from others.
  const std::uint64_t birth_;
  const Clock::time_point origin_;
  const Clock::time_point began_ = Clock::now();
  const int rank_;
  const JobInfo job_;

  std::mutex mutex_;
  bool is_recording_;
  std::deque<TraceEvent> events_;
  std::size_t dropped_ = 0;
  Seconds waiting_{0};
  std::deque<std::string> last_calls_;
};

}  // namespace tutti::detail
