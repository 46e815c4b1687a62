// Ordering work on a GPU, and waiting for it.
#pragma once

#include <chrono>
#include <exception>
#include <memory>

#include "core/device/cuda/driver.h"

namespace tutti::detail::gpu {

/// A stream of high priority that only events order against others, the default stream included.
class Stream {
 public:
  explicit Stream(Device device);

  CUstream handle() const { return handle_.get(); }

 private:
  std::unique_ptr<CUstream_st, CUresult (*)(CUstream)> handle_;
};

/// A point in a stream. Until it is first recorded, it counts as reached.
class Event {
 public:
  explicit Event(Device device);

  /// Moves the point to the end of what `stream` holds now.
  void record(StreamHandle stream);
  /// Makes later work on `stream` wait for the point. The host goes on.
  void precede(StreamHandle stream) const;
  bool reached() const;
  /// Blocks the host. Throws if the work failed, or a failure was deferred.
  void wait() const;

 private:
  Device device_;
  std::unique_ptr<CUevent_st, CUresult (*)(CUevent)> handle_;
};

/// Passes the time between polls of a GPU. It oversleeps by a few percent of the wait at most.
class Backoff {
 public:
  void pause() const;

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Has the next wait for `device` throw `failure`. A collective that fails after its call has
/// returned leaves wrong numbers on the GPU, which must not reach the host in silence. Null
/// takes it back.
void defer_failure(Device device, std::exception_ptr failure);

}  // namespace tutti::detail::gpu
