#include "backends/net/deadline.h"

#include <algorithm>
#include <thread>

namespace tutti::detail {

bool Deadline::await(std::span<pollfd> watched) {
  while (poll(watched.data(), watched.size(), 50) <= 0) {
    if (check_) check_();
    if (has_expired()) return false;
  }
  return true;
}

void Deadline::pause() {
  if (check_) check_();
  pauses_ = std::min(pauses_ + 1, 200);
  std::this_thread::sleep_for(std::chrono::microseconds(250 * pauses_));
}

}  // namespace tutti::detail
