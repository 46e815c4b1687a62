#include "core/comm/progress_engine.h"

#include <algorithm>

#include "core/base/interruption.h"
#include "core/base/threads.h"
#include "core/comm/live_engines.h"
#include "core/comm/pacer.h"
#include "core/comm/watchdog.h"

namespace tutti::detail {

using namespace std::chrono_literals;

ProgressEngine::ProgressEngine(Job& job, const Connection& connection, CallCounters& counters)
    : job_(job),
      connection_(connection),
      counters_(counters),
      driving_(connection.transport->driving()),
      queues_(job, connection, counters) {
  add_live_engine(*this);
}

void ProgressEngine::stop() {
  if (thread_.joinable()) {
    {
      const std::lock_guard lock(submit_mutex_);
      is_stopping_ = true;
    }
    work_arrived_.notify_one();
    napper_.wake();
    thread_.join();
  }
  remove_live_engine(*this);
  if (job_.control().failure().has_happened()) fail_calls();
}

// Callers.

void ProgressEngine::run(Pending& pending) {
  Lock lock = take_over();
  take_submitted();
  if (queues_.run_at_once(pending)) {
    help_other_engines(*this);
    return;
  }
  queues_.push(pending);
  drive_until_done(lock, pending);
}

void ProgressEngine::prepare_for_async(bool in_background) {
  halt_all_engines_at_exit();
  if (driving_ == Driving::ByOwnCaller) only_driver_ = std::this_thread::get_id();
  if (!uses_thread(in_background)) return;
  const std::lock_guard lock(submit_mutex_);
  if (!thread_.joinable()) thread_ = start_thread("tutti-progress", [this] { run_thread(); });
}

void ProgressEngine::submit(Pending& pending) {
  {
    const std::lock_guard lock(submit_mutex_);
    *std::exchange(submitted_end_, &pending.next) = &pending;
    has_submitted_ = true;
  }
  napper_.wake();
  if (uses_thread(false)) return work_arrived_.notify_one();
  try_advance();  // A small call may be done at once, and then no thread need wake.
  if (pending.call.options.background) move_to_background();
}

void ProgressEngine::move_to_background() {
  if (!has_async_calls()) return;
  {
    const std::lock_guard lock(submit_mutex_);
    is_in_background_ = true;
  }
  work_arrived_.notify_one();
}

void ProgressEngine::wait(Pending& pending, std::optional<Seconds> limit) {
  Lock lock = take_over();
  drive_until_done(lock, pending, limit);
}

void ProgressEngine::poll(Pending& pending) {
  try_advance();
  help_other_engines(*this);
  if (pending.is_running())
    enforce_deadline(job_, counters_, pending.call, pending.stall, queues_.moves(), false);
  if (pending.is_running() && job_.control().failure().has_happened()) wait(pending);
}

void ProgressEngine::wait_for_all() {
  Lock lock = take_over();
  for (take_submitted(); !queues_.is_empty();) drive_until_done(lock, queues_.any_last());
}

void ProgressEngine::fail_calls() {
  const Lock lock = take_over();
  take_submitted();
  queues_.fail_calls();
}

void ProgressEngine::cancel_calls(const Error& reason) {
  const Lock lock = take_over();
  take_submitted();
  queues_.cancel_calls(reason);
}

ProgressEngine::Lock ProgressEngine::take_over() {
  Lock lock(driver_, std::try_to_lock);
  if (lock) return lock;
  ++callers_waiting_;
  napper_.wake();
  lock.lock();
  --callers_waiting_;
  ++hand_overs_;
  return lock;
}

bool ProgressEngine::help() {
  const std::thread::id only = only_driver_.load(std::memory_order_relaxed);
  const bool may_drive = only == std::thread::id() || only == std::this_thread::get_id();
  return may_drive && !is_halted_ && try_advance();
}

bool ProgressEngine::try_advance() {
  if (!has_async_calls()) return false;
  const std::unique_lock lock(driver_, std::try_to_lock);
  if (!lock) return false;
  if (advance()) return true;
  queues_.watch_peers();
  return false;
}

// The progress thread.

bool ProgressEngine::uses_thread(bool in_background) const {
  return !is_halted_ &&
         (driving_ == Driving::ByThread || (in_background && driving_ == Driving::ByAnyCaller));
}

void ProgressEngine::run_thread() {
  ask_for_short_time_slices();
  const auto may_drive = [&] {
    return has_thread_work() && callers_waiting_ == 0 && !is_stopping_;
  };
  std::optional<Stall> stall;
  while (true) {
    {
      std::unique_lock lock(submit_mutex_);
      work_arrived_.wait(lock, [&] {
        if (!has_async_calls()) is_in_background_ = false;
        return is_stopping_ || has_thread_work();
      });
    }
    if (is_stopping_) return;
    if (callers_waiting_ > 0) {
      std::this_thread::sleep_for(100us);
      continue;
    }
    const std::lock_guard lock(driver_);
    thread_drives_ = true;
    napper_.reset();
    while (may_drive()) {
      if (advance()) {
        napper_.reset();
        continue;
      }
      queues_.watch_peers();
      if (const Call* holdup = queues_.holdup_of_callback())
        enforce_deadline(job_, counters_, *holdup, stall, queues_.moves(), false);
      if (!queues_.is_empty())
        napper_.sleep(queues_, [&] { return has_submitted_ || !may_drive(); });
    }
    end_stall(job_, stall);
    thread_drives_ = false;
  }
}

/// The thread is parked and not joined: it may be queued behind another thread's long wait.
void ProgressEngine::halt() {
  is_halted_ = true;
  napper_.wake();
  while (thread_drives_) std::this_thread::sleep_for(Napper::kShortestNap);
  if (connection_.device_path) connection_.device_path->flush();
}

// The driver.

void ProgressEngine::take_submitted() {
  if (!has_submitted_.load(std::memory_order_acquire)) return;
  const std::lock_guard lock(submit_mutex_);
  while (Pending* pending = submitted_) {
    submitted_ = std::exchange(pending->next, nullptr);
    queues_.push(*pending);
  }
  submitted_end_ = &submitted_;
  has_queued_ = true;
  has_submitted_ = false;
}

bool ProgressEngine::advance() {
  take_submitted();
  const bool has_moved = queues_.advance();
  if (queues_.is_empty()) has_queued_.store(false, std::memory_order_relaxed);
  return has_moved;
}

void ProgressEngine::drive_until_done(Lock& lock, Pending& pending, std::optional<Seconds> limit) {
  const Clock::time_point start = limit ? Clock::now() : Clock::time_point();
  Pacer pacer(job_.settings().is_crowded);
  while (true) {
    bool has_moved = advance();
    if (!pending.is_running()) break;
    if (!has_moved) {
      if (pacer.spin()) continue;
      has_moved = help_other_engines(*this);
      queues_.watch_peers();
      if (!pending.is_running()) break;
      // A caller with a limit may yet make the call that its peer waits for.
      enforce_deadline(job_, counters_, pending.call, pending.stall, queues_.moves(), !limit);
    }
    const Seconds left = limit ? *limit - Seconds(Clock::now() - start) : kForever;
    if (left <= Seconds(0)) break;
    if (has_moved) {
      pacer.reset();
      continue;
    }
    if (const auto rest = pacer.rest()) {
      queues_.sleep(std::chrono::ceil<std::chrono::nanoseconds>(std::min<Seconds>(*rest, left)));
    }
    if (callers_waiting_ > 0 || is_interruption_check_due()) step_aside(lock, pending.call);
    if (!pending.is_running()) break;
  }
  help_other_engines(*this);
}

/// An interruption fails the job, since the caller takes its buffers back.
void ProgressEngine::step_aside(Lock& lock, const Call& call) {
  const unsigned seen = hand_overs_;
  lock.unlock();
  // A mutex is not fair: this thread would have it back before another had woken.
  while (callers_waiting_ > 0 && hand_overs_ == seen) std::this_thread::yield();
  try {
    check_interruption();
  } catch (...) {
    job_.report_current_exception(call);
    fail_calls();
  }
  lock = take_over();
}

}  // namespace tutti::detail
