#include "core/base/interruption.h"

#include <utility>

#include "core/base/fail.h"
#include "core/base/stopwatch.h"

namespace tutti::detail {
namespace {

/// A check may have to wait for an interpreter's lock.
constexpr std::chrono::milliseconds kBetweenChecks(20);

thread_local bool (*current_check)() = nullptr;
thread_local Clock::time_point next_check;

}  // namespace

Interruptible::Interruptible(bool (*check)()) : outer_(std::exchange(current_check, check)) {}

Interruptible::~Interruptible() { current_check = outer_; }

bool is_interruption_check_due() { return current_check != nullptr && Clock::now() >= next_check; }

void check_interruption() {
  if (!is_interruption_check_due()) return;
  next_check = Clock::now() + kBetweenChecks;
  bool (*const check)() = current_check;
  const Interruptible undisturbed(nullptr);
  if (check()) fail(ErrorKind::Aborted, "A signal interrupted the wait.");
}

}  // namespace tutti::detail
