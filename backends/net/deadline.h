#pragma once

#include <poll.h>

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "core/base/stopwatch.h"

namespace tutti::detail {

/// A wait at start-up that takes this long may be in vain.
inline constexpr Seconds kSlowStart(10);

/// Bounds a wait. Time in which this process was suspended does not count.
class Deadline {
 public:
  /// `check` is called several times a second, and throws to give up early.
  explicit Deadline(Seconds limit, std::function<void()> check = {})
      : limit_(limit), check_(std::move(check)) {}

  Seconds limit() const { return limit_; }
  bool has_expired() { return left() < Seconds(0); }
  /// For one step, which may take `limit` at most. Its time counts here too.
  Deadline at_most(Seconds limit);
  /// Logs `warning()` once, if the wait or a later step of it lasts beyond `kSlowStart`.
  void warn_if_slow(std::function<std::string()> warning);

  /// True once one of the events has happened, false once the time is up.
  bool await(std::span<pollfd> watched);
  bool await(pollfd watched) { return await({&watched, 1}); }
  /// Sleeps before another try, a little longer each time. If a large `crowd` of processes tries
  /// the same, it sleeps longer, or they would take the processor from the one that they wait for.
  void pause(int crowd = 1);
  /// Runs a call that blocks. Otherwise its time would pass for a suspension.
  void spend_on(const std::function<void()>& call);

 private:
  Seconds left() { return limit_ - blocked_ - clock_->elapsed(); }

  Seconds limit_;
  std::function<void()> check_;
  std::shared_ptr<Stopwatch> clock_ = std::make_shared<Stopwatch>();
  Seconds blocked_{0};
  int pauses_ = 0;
};

}  // namespace tutti::detail
