#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include <tutti/error.h>

#include "core/base/event_count.h"
#include "core/control/control_channel.h"

namespace tutti::detail {

/// The job's first failure, which floods to all ranks.
///
/// Any thread may call it. The error is written once, before `has_happened` turns true, so reading
/// either takes no lock. Reporting works without memory: the error for that case is made in
/// advance.
class JobFailure {
 public:
  JobFailure(ControlChannel& channel, EventCount& events);

  bool has_happened() const { return has_happened_.load(std::memory_order_acquire); }
  /// Valid once `has_happened()`.
  const Error& error() const { return *error_; }
  /// The same, for those who outlast the job.
  std::shared_ptr<const Error> share_error() const { return error_; }
  /// Throws the error, if there is one.
  void check() const {
    if (has_happened()) throw Error(*error_);
  }

  /// Fails the job on all ranks, unless it has failed already.
  void report(const Error& error) noexcept;
  void report_out_of_memory() noexcept;
  /// In a `catch` block: reports what went wrong on this rank in `activity`.
  void report_current_exception(std::string_view activity) noexcept;

 private:
  void publish(std::shared_ptr<const Error> error);

  ControlChannel& channel_;
  EventCount& events_;
  const std::shared_ptr<const Error> out_of_memory_;
  const std::string out_of_memory_message_;
  std::mutex mutex_;
  std::shared_ptr<const Error> error_;
  std::atomic<bool> has_happened_ = false;
};

/// Of all jobs that this process has been in.
bool has_any_job_failed();

}  // namespace tutti::detail
