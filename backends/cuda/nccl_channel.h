// An NCCL communicator, and the thread that feeds and watches it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "backends/cuda/nccl_comm.h"
#include "core/base/stopwatch.h"
#include "core/control/control_plane.h"
#include "core/transport/call.h"

namespace tutti::detail {

/// A call, from when it is made until the GPU has run it: that may be long after it has returned.
struct Ticket {
  Ticket(const Call& made, Device device);

  Call call;
  std::vector<std::size_t> input_counts;
  std::vector<std::size_t> output_counts;
  /// On the caller's stream, and on the channel's.
  gpu::Event inputs_ready;
  gpu::Event outputs_ready;
  /// Set once `outputs_ready` is recorded.
  std::atomic<bool> is_queued = false;
  /// Set once the caller may be told that the call has succeeded.
  std::atomic<bool> is_accepted = false;
};

/// Only its thread enters NCCL. Callers therefore never wait for a peer to connect, and when the
/// job fails, all communicators are aborted at once: an abort may wait for the kernels of another.
class NcclChannel {
 public:
  struct Settings {
    /// The group whose calls these are, and those of its ranks that this channel joins.
    RankMap group;
    RankMap joined;
    Device device;
    Seconds timeout;
    bool reproducible;
  };

  /// Starts the thread, which shares the channel: NCCL may never let it go.
  static std::shared_ptr<NcclChannel> open(Settings settings, ControlPlane& control);
  NcclChannel(Settings settings, ControlPlane& control);

  void submit(std::shared_ptr<Ticket> ticket);
  /// True once the call is on the stream. Never, if the job fails first.
  bool accept(Ticket& ticket);
  /// Waits until the GPU has run all calls, or the job has failed.
  void flush();

  /// Lets the thread end, which it does at once if the job has failed.
  void request_close();
  /// Waits for that, but not for ever. The control plane is not used afterwards.
  void await_close();

 private:
  void run() noexcept;
  ncclUniqueId agree_on_id();
  void serve(NcclComm& comm);
  void queue(NcclComm& comm, Ticket& ticket) const;
  void watch_running_calls();
  void check_job();
  void give_up(const std::exception& error);

  const Settings settings_;

  std::mutex control_mutex_;
  ControlPlane* control_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Ticket>> tickets_;  ///< Oldest first.
  bool is_closing_ = false;
  bool has_failed_ = false;
  bool has_ended_ = false;
  bool was_awaited_ = false;

  // The thread's own.
  /// How many of the tickets are on the stream.
  std::size_t running_ = 0;
  /// How long the oldest call has had all it needs from this rank.
  std::optional<Stopwatch> stall_;
};

}  // namespace tutti::detail
