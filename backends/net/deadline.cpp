#include "backends/net/deadline.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "core/base/interruption.h"
#include "core/base/log.h"

namespace tutti::detail {

Deadline Deadline::at_most(Seconds limit) {
  Deadline step = *this;
  step.limit_ = std::min(limit_, blocked_ + clock_->elapsed() + limit);
  step.pauses_ = 0;
  return step;
}

void Deadline::warn_if_slow(std::function<std::string()> warning) {
  const auto has_warned = std::make_shared<bool>(false);  // Steps copy the check.
  check_ = [check = check_, warning = std::move(warning), has_warned, start = Clock::now()] {
    if (check) check();
    if (*has_warned || Clock::now() - start < kSlowStart) return;
    *has_warned = true;
    log(LogLevel::Warning, warning());
  };
}

bool Deadline::await(std::span<pollfd> watched) {
  const auto milliseconds = [this] {
    return static_cast<int>(std::clamp(std::ceil(left().count() * 1e3), 1.0, 200.0));
  };
  while (poll(watched.data(), watched.size(), milliseconds()) <= 0) {
    check_interruption();
    if (check_) check_();
    if (has_expired()) return false;
  }
  return true;
}

void Deadline::pause(int crowd) {
  check_interruption();
  if (check_) check_();
  pauses_ = std::min(pauses_ + 1, 200);
  const Seconds step = Seconds(250e-6) * std::max(1, crowd / 16);
  std::this_thread::sleep_for(std::min(step * pauses_, Seconds(0.5)));
}

void Deadline::spend_on(const std::function<void()>& call) {
  const Seconds before = clock_->elapsed();
  const Clock::time_point start = Clock::now();
  call();
  blocked_ += Seconds(Clock::now() - start) - (clock_->elapsed() - before);
}

}  // namespace tutti::detail
