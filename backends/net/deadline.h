#pragma once

#include <poll.h>

#include <functional>
#include <span>

#include "core/base/stopwatch.h"

namespace tutti::detail {

/// Bounds a wait. Time in which this process was suspended does not count.
class Deadline {
 public:
  /// `check` is called several times a second, and throws to give up early.
  explicit Deadline(Seconds limit, std::function<void()> check = {})
      : limit_(limit), check_(std::move(check)) {}

  Seconds limit() const { return limit_; }
  bool has_expired() { return clock_.elapsed() > limit_; }
  /// For one step, which may take `limit` at most.
  Deadline at_most(Seconds limit) {
    return Deadline(std::min(limit, limit_ - clock_.elapsed()), check_);
  }

  /// True once one of the events has happened, false once the time is up.
  bool await(std::span<pollfd> watched);
  bool await(pollfd watched) { return await({&watched, 1}); }
  /// Sleeps before another try, a little longer each time.
  void pause();

 private:
  Seconds limit_;
  std::function<void()> check_;
  Stopwatch clock_;
  int pauses_ = 0;
};

}  // namespace tutti::detail
