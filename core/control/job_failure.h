#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include <tutti/error.h>

#include "core/base/event_count.h"
#include "core/control/control_channel.h"

namespace tutti::detail {

/// The job's first failure, which floods to all ranks.
///
/// Any thread may call it. The error is written once, before `has_happened` turns true, so reading
/// either takes no lock.
class JobFailure {
 public:
  JobFailure(ControlChannel& channel, EventCount& events) : channel_(channel), events_(events) {}

  bool has_happened() const { return has_happened_.load(std::memory_order_acquire); }
  /// Valid once `has_happened()`.
  const Error& error() const { return *error_; }
  /// Throws the error, if there is one.
  void check() const {
    if (has_happened()) throw Error(*error_);
  }

  /// Fails the job on all ranks, unless it has failed already.
  void report(const Error& error);

 private:
  ControlChannel& channel_;
  EventCount& events_;
  std::mutex mutex_;
  std::optional<Error> error_;
  std::atomic<bool> has_happened_ = false;
};

/// Of all jobs that this process has been in.
bool has_any_job_failed();

}  // namespace tutti::detail
