#pragma once

#include <algorithm>
#include <chrono>
#include <limits>

#include <tutti/options.h>

namespace tutti::detail {

using Clock = std::chrono::steady_clock;

inline constexpr Seconds kForever(std::numeric_limits<double>::infinity());

/// Measures time spent waiting. A long gap between two readings counts little: this process was
/// suspended then, or busy, and its peers are not to blame for that.
class Stopwatch {
 public:
  explicit Stopwatch(Seconds longest_gap = Seconds(1)) : longest_gap_(longest_gap) {}

  Seconds elapsed() {
    const Clock::time_point now = Clock::now();
    total_ += std::min<Seconds>(now - last_reading_, longest_gap_);
    last_reading_ = now;
    return total_;
  }

 private:
  Seconds longest_gap_;
  Seconds total_{0};
  Clock::time_point last_reading_ = Clock::now();
};

}  // namespace tutti::detail
