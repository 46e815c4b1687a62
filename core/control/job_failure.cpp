#include "core/control/job_failure.h"

namespace tutti::detail {
namespace {

std::atomic<bool> any_job_failed = false;

}  // namespace

/// The cause is passed on before any thread here can act on it. So it reaches each peer ahead of
/// this rank's departure, and nobody blames this rank for leaving.
void JobFailure::report(const Error& error) {
  const std::lock_guard lock(mutex_);
  if (error_) return;
  error_ = error;
  any_job_failed = true;
  channel_.send_to_all(pack(Topic::Failure, error));
  has_happened_.store(true, std::memory_order_release);
  events_.notify();
}

bool has_any_job_failed() { return any_job_failed; }

}  // namespace tutti::detail
