#include "core/control/job_failure.h"

#include <new>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

std::atomic<bool> any_job_failed = false;

constexpr std::string_view kUseLessMemory = "Give it more memory, or use a smaller batch or model.";

}  // namespace

JobFailure::JobFailure(ControlChannel& channel, EventCount& events)
    : channel_(channel),
      events_(events),
      out_of_memory_(std::make_shared<Error>(
          ErrorKind::Unavailable,
          fmt::format("rank {} is out of memory. {}", channel.rank(), kUseLessMemory),
          std::vector{channel.rank()})),
      out_of_memory_message_(pack(Topic::Failure, *out_of_memory_)) {}

/// Each rank passes the cause on before any of its threads can act on it. So it reaches every peer
/// ahead of this rank's goodbye, and nobody blames this rank for leaving.
void JobFailure::report(const Error& error) noexcept {
  try {
    const std::lock_guard lock(mutex_);
    if (error_) return;
    auto copy = std::make_shared<Error>(error);
    channel_.raise_alarm(pack(Topic::Failure, error));
    publish(std::move(copy));
  } catch (const std::bad_alloc&) {
    report_out_of_memory();
  }
}

void JobFailure::report_out_of_memory() noexcept {
  const std::lock_guard lock(mutex_);
  if (error_) return;
  channel_.raise_alarm(out_of_memory_message_);
  publish(out_of_memory_);
}

void JobFailure::report_current_exception(std::string_view activity) noexcept {
  const int rank = channel_.rank();
  const auto blame_self = [&](ErrorKind kind, const std::string& cause) {
    report({kind, fmt::format("rank {} failed in {}\n{}", rank, activity, cause), {rank}});
  };
  try {
    try {
      throw;
    } catch (const Error& error) {
      error.ranks().empty() ? blame_self(error.kind(), cause_of(error)) : report(error);
    } catch (const std::bad_alloc&) {
      blame_self(ErrorKind::Unavailable, fmt::format("It is out of memory. {}", kUseLessMemory));
    } catch (...) {
      blame_self(ErrorKind::System, current_cause());
    }
  } catch (...) {  // Not even the text fits.
    report_out_of_memory();
  }
}

void JobFailure::publish(std::shared_ptr<const Error> error) {
  error_ = std::move(error);
  any_job_failed = true;
  has_happened_.store(true, std::memory_order_release);
  events_.notify();
}

bool has_any_job_failed() { return any_job_failed; }

}  // namespace tutti::detail
