#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

#include <tutti/options.h>

namespace tutti::detail {

/// Lets a thread sleep until something changes, when that is spread over objects with locks of
/// their own. Read `count`, look at the objects, and then `wait`: no change in between is slept
/// through. Any thread may call it, holding any lock.
class EventCount {
 public:
  std::uint64_t count() const {
    const std::lock_guard lock(mutex_);
    return count_;
  }

  /// Call it after the change.
  void notify() {
    const std::lock_guard lock(mutex_);
    ++count_;
    changed_.notify_all();
  }

  void wait(std::uint64_t seen, Seconds limit) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, limit, [&] { return count_ != seen; });
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t count_ = 0;
};

}  // namespace tutti::detail
