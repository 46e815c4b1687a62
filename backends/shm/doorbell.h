#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <utility>

#include <climits>

namespace tutti::detail {

/// Lets the ranks of a host sleep until one of them has news. While nobody sleeps, ringing costs
/// one read of a cached line. The word counts rings; it is odd while somebody wants to be woken.
class Doorbell {
 public:
  explicit Doorbell(void* shared_word)
      : word_(*static_cast<std::atomic<std::uint32_t>*>(shared_word)) {}

  /// Call it after publishing the news with a sequentially consistent store.
  void ring() {
    std::uint32_t seen = word_.load();
    if (seen % 2 == 1 && word_.compare_exchange_strong(seen, seen + 1))
      futex(FUTEX_WAKE, INT_MAX, nullptr);
  }

  /// Every other call only asks to be woken. The caller looks for news between the two, so none
  /// can slip in between its last look and its sleep.
  void wait(std::chrono::nanoseconds limit) {
    if (ticket_ == 0) {
      ticket_ = word_.fetch_or(1) | 1;
      return;
    }
    const timespec timeout{limit.count() / 1'000'000'000, limit.count() % 1'000'000'000};
    futex(FUTEX_WAIT, std::exchange(ticket_, 0), &timeout);
  }

 private:
  void futex(int operation, std::uint32_t value, const timespec* timeout) {
    syscall(SYS_futex, &word_, operation, value, timeout, nullptr, 0);
  }

  std::atomic<std::uint32_t>& word_;
  std::uint32_t ticket_ = 0;
};

}  // namespace tutti::detail
