#pragma once

#include <tutti/backend.h>

namespace tutti::detail {

/// A backend whose `wait` ends as soon as a stalled stream can move, so that no limit is too long
/// for it, and which another thread can end too.
class InterruptibleBackend : public Backend {
 public:
  /// For the driver. Whether `interrupt` works from here on; it takes a file descriptor.
  virtual bool allow_interrupts() = 0;
  /// For any thread. Ends the `wait` that is under way, or else the next.
  virtual void interrupt() = 0;
};

}  // namespace tutti::detail
