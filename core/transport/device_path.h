#pragma once

#include <cstddef>
#include <memory>

#include "core/transport/call.h"
#include "core/transport/task.h"
#include "core/transport/transport.h"

namespace tutti::detail {

/// A call on GPU memory, from the moment it is made until it is waited for.
class DeviceCall {
 public:
  virtual ~DeviceCall() = default;
  /// Runs in the call's turn, on any thread. Ranks agree by giving `host` one call with this call's
  /// signature: either on CPU copies of the data, or with `agrees_only`.
  virtual Task perform(Transport& host) = 0;
  /// On the caller's thread, once `perform` has succeeded.
  virtual void finish() = 0;
};

/// A group's way of running calls on GPU memory.
class DevicePath {
 public:
  virtual ~DevicePath() = default;
  /// On the caller's thread, when the call is made. `call` outlives the result.
  virtual std::unique_ptr<DeviceCall> begin(const Call& call) = 0;
  /// Zeroed.
  virtual std::shared_ptr<void> allocate(std::size_t bytes, Device device) = 0;
  /// Whether data goes through the host's transport, or is summed in the same order as there.
  virtual bool sums_in_tree_order() const = 0;
  /// Waits until the GPU has run the calls that have returned, or the job has failed. Any thread
  /// may call it.
  virtual void flush() = 0;
  /// The job has failed.
  virtual void abort() noexcept = 0;
};

}  // namespace tutti::detail
