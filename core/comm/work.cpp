#include <cmath>
#include <exception>
#include <new>

#include <tutti/comm.h>

#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/comm/group.h"

namespace tutti {
namespace {

void abort_for_exception(detail::Group& group, const detail::Call& call) try {
  const int rank = group.rank_map().members[group.rank_map().rank];
  const std::string_view cause = detail::unwinding_cause();
  group.abort({ErrorKind::Aborted,
               fmt::format("rank {} threw an exception during\n  {}\n{}", rank, describe(call),
                           cause.empty() ? "See its own output." : cause),
               {rank}});
} catch (const std::bad_alloc&) {
  group.abort_with_current_exception(call);
}

void log_unseen_failure(const std::exception& error) try {
  detail::log(LogLevel::Error,
              "a call that nobody waited for has failed: " + detail::cause_of(error));
} catch (const std::bad_alloc&) {
  detail::log(LogLevel::Error, "a call that nobody waited for has failed, and memory has run out");
}

/// Ends a call that nobody has waited for.
void abandon(detail::Pending& pending) noexcept {
  detail::Group& group = *pending.group;
  if (group.is_inherited()) return;
  const bool is_unwinding = std::uncaught_exceptions() > pending.exceptions_at_birth;
  try {
    if (is_unwinding && pending.is_running()) abort_for_exception(group, pending.call);
    group.wait(pending);
  } catch (const std::exception& error) {
    if (!is_unwinding && !pending.was_reported) log_unseen_failure(error);
  }
}

/// `step` says whether the call is done. If it throws, the failure counts as reported.
template <class Step>
bool advance(std::unique_ptr<detail::Pending>& pending, const Step& step) {
  if (!pending) return true;
  pending->was_reported = true;
  const bool is_done = step(*pending);
  pending->was_reported = is_done;
  if (is_done) pending.reset();
  return is_done;
}

}  // namespace

Work::Work() = default;
Work::Work(Work&& other) noexcept = default;

Work& Work::operator=(Work&& other) noexcept {
  Work previous(std::move(other));
  pending_.swap(previous.pending_);
  return *this;
}

Work::~Work() {
  if (pending_) abandon(*pending_);
}

void Work::wait() {
  advance(pending_, [](detail::Pending& pending) { return pending.group->wait(pending); });
}

bool Work::test() {
  return advance(pending_, [](detail::Pending& pending) { return pending.group->test(pending); });
}

bool Work::wait_for(Seconds limit) {
  if (std::isnan(limit.count())) detail::refuse("the limit of a wait is not a number.");
  return advance(pending_,
                 [limit](detail::Pending& pending) { return pending.group->wait(pending, limit); });
}

void Work::on_done(std::function<void(const Error*)> callback) {
  if (!callback) detail::refuse("the callback is empty.");
  if (!pending_) return callback(nullptr);
  pending_->group->on_done(*pending_, std::move(callback));
}

}  // namespace tutti
