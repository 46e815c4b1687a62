// Lets a language binding end a wait when its interpreter has a signal to handle.
#pragma once

#include "core/base/internal.h"

namespace tutti::detail {

/// While one lives, its thread's waits run `check` many times a second, and fail if that returns
/// true. `check` runs with no lock held and uninterrupted, so it may make calls of its own.
class TUTTI_INTERNAL Interruptible {
 public:
  explicit Interruptible(bool (*check)());
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  bool (*outer_)();
};

/// Whether `check_interruption` has anything to do now.
bool is_interruption_check_due();
/// Throws `Aborted` if this thread is to stop waiting.
void check_interruption();

}  // namespace tutti::detail
