#include "core/comm/progress_engine.h"

#include <algorithm>

#include "core/base/threads.h"
#include "core/comm/live_engines.h"
#include "core/comm/pacer.h"
#include "core/comm/watchdog.h"

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;

/// The progress thread's. Some backends cannot wake it, and a caller may be waiting to take over.
constexpr std::chrono::microseconds kShortestNap = 50us;
constexpr std::chrono::microseconds kLongestNap = 1ms;

}  // namespace

ProgressEngine::ProgressEngine(Job& job, const Connection& connection, CallCounters& counters)
    : job_(job),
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
    thread_.join();
  }
  remove_live_engine(*this);
  if (job_.control().failure().has_happened()) fail_calls();
}

// Callers.

void ProgressEngine::run(Pending& pending) {
  const std::unique_lock lock = take_over();
  take_submitted();
  queues_.push(pending);
  drive_until_done(pending);
}

void ProgressEngine::prepare_for_async() {
  halt_all_engines_at_exit();
  if (driving_ == Driving::ByOwnCaller) only_driver_ = std::this_thread::get_id();
  if (!uses_thread()) return;
  const std::lock_guard lock(submit_mutex_);
  if (!thread_.joinable()) thread_ = start_thread("tutti-progress", [this] { run_thread(); });
}

void ProgressEngine::submit(Pending& pending) {
  {
    const std::lock_guard lock(submit_mutex_);
    *std::exchange(submitted_end_, &pending.next) = &pending;
    has_submitted_ = true;
  }
  if (uses_thread()) {
    work_arrived_.notify_one();
  } else {
    try_advance();
  }
}

void ProgressEngine::wait(Pending& pending) {
  const std::unique_lock lock = take_over();
  drive_until_done(pending);
}

void ProgressEngine::poll(Pending& pending) {
  try_advance();
  help_other_engines(*this);
  if (pending.is_running()) enforce_deadline(job_, counters_, pending, queues_.moves(), false);
  if (pending.is_running() && job_.control().failure().has_happened()) wait(pending);
}

void ProgressEngine::wait_for_all() {
  const std::unique_lock lock = take_over();
  for (take_submitted(); !queues_.is_empty();) drive_until_done(queues_.any_last());
}

void ProgressEngine::fail_calls() {
  const std::unique_lock lock = take_over();
  take_submitted();
  queues_.fail_calls();
}

std::unique_lock<std::mutex> ProgressEngine::take_over() {
  std::unique_lock lock(driver_, std::try_to_lock);
  if (lock) return lock;
  ++callers_waiting_;
  lock.lock();
  --callers_waiting_;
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

bool ProgressEngine::uses_thread() const { return driving_ == Driving::ByThread && !is_halted_; }

void ProgressEngine::run_thread() {
  while (true) {
    {
      std::unique_lock lock(submit_mutex_);
      work_arrived_.wait(lock, [&] { return is_stopping_ || has_thread_work(); });
    }
    if (is_stopping_) return;
    if (callers_waiting_ > 0) {
      std::this_thread::sleep_for(100us);
      continue;
    }
    const std::lock_guard lock(driver_);
    thread_drives_ = true;
    // It shares a core with the computation that it is meant to overlap, so it never spins.
    std::chrono::microseconds nap = kShortestNap;
    while (has_thread_work() && callers_waiting_ == 0 && !is_stopping_) {
      if (advance()) {
        nap = kShortestNap;
        continue;
      }
      queues_.watch_peers();
      if (!queues_.is_empty()) queues_.sleep(std::exchange(nap, std::min(2 * nap, kLongestNap)));
    }
    thread_drives_ = false;
  }
}

/// The thread is parked and not joined: it may be queued behind another thread's long wait.
void ProgressEngine::halt() {
  is_halted_ = true;
  while (thread_drives_) std::this_thread::sleep_for(kShortestNap);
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

void ProgressEngine::drive_until_done(Pending& pending) {
  Pacer pacer(job_.settings().is_crowded);
  while (true) {
    bool has_moved = advance();
    if (!pending.is_running()) break;
    if (!has_moved) {
      if (pacer.spin()) continue;
      has_moved = help_other_engines(*this);
      queues_.watch_peers();
      if (!pending.is_running()) break;
      enforce_deadline(job_, counters_, pending, queues_.moves(), true);
    }
    if (has_moved) {
      pacer.reset();
    } else if (const auto limit = pacer.rest()) {
      queues_.sleep(*limit);
    }
  }
  help_other_engines(*this);
}

}  // namespace tutti::detail
