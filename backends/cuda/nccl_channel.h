// A group's NCCL communicator, and the thread that watches it.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "backends/cuda/nccl_comm.h"
#include "backends/cuda/nccl_ticket.h"
#include "core/base/stopwatch.h"
#include "core/control/control_plane.h"

namespace tutti::detail {

/// Its own thread, the *watchdog*, starts the communicator and ends it. The `NcclLauncher` makes
/// the calls in between.
///
/// While a call is on the GPU, the watchdog makes no CUDA call before its abort. Any such call may
/// block behind a thread that loads a kernel, and that load behind the very call to be aborted. So
/// the launcher polls the GPU and restarts the clock, which runs out if the launcher is blocked.
///
/// Each communicator has its own watchdog, because an abort may wait for the kernels of another.
class NcclChannel : public std::enable_shared_from_this<NcclChannel> {
 public:
  struct Settings {
    RankMap group;
    Device device;
    Seconds timeout{0};
    bool reproducible = false;
  };

  static constexpr std::chrono::milliseconds kBusyPoll{5};

  NcclChannel(Settings settings, ControlPlane& control);

  const RankMap& group() const { return settings_.group; }

  /// In the order of launches. The first starts the watchdog, which shares the channel: NCCL may
  /// never let it go.
  void add(std::shared_ptr<Ticket> ticket);
  bool has_started();
  /// True once the call is on the stream. Never, if the job fails first.
  bool accept(Ticket& ticket);
  /// Waits until the GPU has run all accepted calls, or the job has failed.
  void flush();

  /// Ends the watchdog and waits for it, but not for ever. The control plane is not used
  /// afterwards.
  void close();

  // For the launcher.
  /// Puts the call on the stream, unless the job fails. Calls `meanwhile` whenever it waits.
  void launch(Ticket& ticket, const std::function<void()>& meanwhile);
  /// Drops the calls that the GPU has run. True if others remain on it.
  bool poll() noexcept;
  /// In a `catch` block: has the watchdog fail the job.
  void report_current_exception() noexcept;

 private:
  void queue(Ticket& ticket);
  bool has_promises() const;

  // The watchdog's.
  void run() noexcept;
  void join();
  void watch();
  void check_oldest_call();
  void report_timeout(const Call& call, Seconds timeout);
  void check_job();
  void give_up(const std::exception& error);
  void abort();

  const Settings settings_;

  std::mutex control_mutex_;
  ControlPlane* control_;

  /// The launcher uses it only after `has_joined_`, and while `is_launching_`.
  std::optional<NcclComm> comm_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Ticket>> tickets_;  ///< Oldest first.
  /// How many of them are on the stream, or on their way there.
  std::size_t running_ = 0;
  /// How long the oldest of those may have had all it needs from this rank.
  Stopwatch stall_;
  std::exception_ptr launchers_error_;
  bool has_started_ = false;
  bool has_joined_ = false;
  bool is_launching_ = false;
  /// The watchdog polls rarely, and must be woken for a call.
  bool is_dozing_ = false;
  bool is_closing_ = false;
  bool has_failed_ = false;
  bool has_ended_ = false;
};

}  // namespace tutti::detail
