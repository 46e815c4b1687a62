#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <set>

#include "backends/cuda/nccl_ticket.h"
#include "core/base/stopwatch.h"

namespace tutti::detail {

/// The one thread that launches NCCL's kernels on a GPU. It finishes each launch before it begins
/// the next, whatever their communicators: racing launches could come in another order on each
/// rank. A launch may wait for a peer to connect, which is why callers do not make it themselves.
///
/// It also polls the GPU for the channels, whose own threads must not.
class NcclLauncher {
 public:
  /// Starts the thread, which never ends. Use `gpu::per_device`.
  explicit NcclLauncher(Device device);

  void push(std::shared_ptr<Ticket> ticket);

 private:
  void run(Device device);
  /// Waits for the next ticket. Null if it is time to poll instead.
  std::shared_ptr<Ticket> take();
  void poll_if_due();

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<std::shared_ptr<Ticket>> tickets_;

  // The thread's own.
  /// The channels that have calls on the GPU.
  std::set<std::shared_ptr<NcclChannel>> busy_;
  Clock::time_point next_poll_;
};

}  // namespace tutti::detail
