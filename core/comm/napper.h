#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

#include "core/comm/call_queues.h"
#include "core/transport/interruptible_backend.h"

namespace tutti::detail {

/// Passes the progress thread's time between polls that find nothing.
///
/// That thread shares a core with the computation that it is meant to overlap, so it never spins,
/// and each needless wake-up is time taken from its rank. Where both the backend and the callers
/// can wake it, it sleeps until they do. Elsewhere it takes naps that begin short and grow.
class Napper {
 public:
  static constexpr std::chrono::microseconds kShortestNap{50};
  /// Bounds how late the thread hears of a failure. Tests raise it, to expose a lost wake-up.
  static inline std::chrono::milliseconds longest_sleep{10};

  /// `backend` may be null.
  explicit Napper(InterruptibleBackend* backend) : backend_(backend) {}

  void reset() { nap_ = kShortestNap; }

  /// For the progress thread, while it drives. Whoever makes `is_wanted()` true calls `wake` next.
  template <class IsWanted>
  void sleep(CallQueues& queues, const IsWanted& is_wanted) {
    // Nothing tells when a GPU has finished a copy.
    if (backend_ == nullptr || queues.has_device_calls() || !backend_->allow_interrupts())
      return queues.sleep(std::exchange(nap_, std::min(2 * nap_, kLongestNap)));
    is_asleep_ = true;
    if (!is_wanted()) queues.sleep(longest_sleep);
    is_asleep_ = false;
  }

  /// For any thread.
  void wake() {
    if (is_asleep_) backend_->interrupt();
  }

 private:
  /// Bounds how long a caller waits to take over.
  static constexpr std::chrono::microseconds kLongestNap{1000};

  InterruptibleBackend* const backend_;
  std::chrono::microseconds nap_ = kShortestNap;
  std::atomic<bool> is_asleep_ = false;
};

}  // namespace tutti::detail
