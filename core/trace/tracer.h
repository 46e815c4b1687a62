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
#include "core/transport/call.h"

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

  /// A call is made. Returns the time.
  Clock::time_point enter(const Call& call);
  void finished(const Call& call, Clock::time_point start);
  /// The caller is back from a blocking call, or from waiting for an async one.
  void waited(const Call& call, Clock::time_point start);
  void add_span(const char* name, Clock::time_point start, std::string detail);

  /// Prints the last calls and writes the timeline now: the launcher may soon kill this process.
  void job_failed(const Error& error) noexcept;
  /// Collective, as the whole job closes. Rank 0 writes the timeline of all hosts.
  void collect(const Communicator& world);
  /// Without `collect`, adds this rank to the file that its host sees.
  void write_own_part() noexcept;

 private:
  void add(const char* name, Clock::time_point start, int thread, std::string detail);
  /// Ends the recording. Empty if there is none, or it has ended before.
  std::optional<TracePart> take_part();
  void write(const std::vector<TracePart>& parts) const noexcept;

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

/// Counts its scope as time spent waiting for `call`. `tracer` may be null.
class TracedWait {
 public:
  TracedWait(Tracer* tracer, const Call& call) : tracer_(tracer), call_(call) {
    if (tracer_ != nullptr) [[unlikely]]
      start_ = Clock::now();
  }
  TracedWait(const TracedWait&) = delete;
  TracedWait& operator=(const TracedWait&) = delete;
  ~TracedWait() {
    if (tracer_ != nullptr) [[unlikely]]
      tracer_->waited(call_, start_);
  }

 private:
  Tracer* tracer_;
  const Call& call_;
  Clock::time_point start_;
};

}  // namespace tutti::detail
