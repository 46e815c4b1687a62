#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include "core/base/stopwatch.h"

namespace tutti::detail {

/// Passes the time between polls that find nothing: spins, then yields, then sleeps.
class Pacer {
 public:
  /// With `is_crowded`, the awaited rank may need this very core.
  explicit Pacer(bool is_crowded)
      : spin_limit_(is_crowded ? 0 : 96),
        yield_time_(is_crowded ? std::chrono::microseconds(300) : std::chrono::microseconds(5000)) {
  }

  void reset() { idle_polls_ = 0; }

  /// True while it is too early for anything that costs time.
  bool spin() {
    if (idle_polls_ >= spin_limit_) return false;
    ++idle_polls_;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
    return true;
  }

  /// Yields, or says how long to sleep.
  std::optional<Clock::duration> rest() {
    const Clock::time_point now = Clock::now();
    if (idle_polls_ <= spin_limit_) idle_since_ = now;
    idle_polls_ = spin_limit_ + 1;
    const Clock::duration idle = now - idle_since_;
    // A backend that cannot be woken oversleeps by a quarter at most.
    if (idle >= yield_time_) return std::min<Clock::duration>(idle / 4, kLongestSleep);
    sched_yield();
    return std::nullopt;
  }

 private:
  /// Bounds how late a sleeping rank hears of a failure.
  static constexpr std::chrono::milliseconds kLongestSleep{20};

  int spin_limit_;
  Clock::duration yield_time_;
  int idle_polls_ = 0;
  Clock::time_point idle_since_;
};

}  // namespace tutti::detail
