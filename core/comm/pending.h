#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/stopwatch.h"
#include "core/transport/call.h"
#include "core/transport/device_path.h"
#include "core/transport/task.h"

namespace tutti::detail {

/// How long the caller has waited for a call without anything moving.
struct Stall {
  std::uint64_t moves = 0;
  bool is_blocked = false;
  /// On the control plane's clock.
  Seconds since{0};
  Seconds checked_at{0};
  bool has_warned = false;
  /// Whether the rank before this one waits in the call too.
  bool has_company = false;
};

/// A call in a group's queue. It lives on a blocking caller's stack, or in a `Work`.
struct Pending {
  enum class State : std::uint8_t { Running, Done, Failed };

  /// Decides who runs the callback. The owner moves it from `None` to `Set`, and the driver from
  /// either to `TooLate` as the call ends. Whichever of the two comes second runs it.
  enum class Callback : std::uint8_t { None, Set, TooLate };

  explicit Pending(const Call& made) : call(made) {}

  bool is_running() const { return state.load(std::memory_order_acquire) == State::Running; }

  Call call;
  /// The driver's last write: after it the owner may free this.
  std::atomic<State> state = State::Running;
  std::unique_ptr<DeviceCall> device_call;
  Clock::time_point traced_since;
  std::function<void(const Error*)> on_done;
  std::atomic<Callback> callback = Callback::None;

  // The driver's.
  Task task;
  Pending* next = nullptr;
  News heard = 0;

  // The owner's.
  std::optional<Stall> stall;
  std::shared_ptr<Group> group;
  std::vector<std::size_t> counts;
  std::string text;
  int exceptions_at_birth = 0;
  bool was_reported = false;
};

}  // namespace tutti::detail
