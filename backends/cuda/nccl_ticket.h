#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "core/device/cuda/stream.h"
#include "core/transport/call.h"

namespace tutti::detail {

class NcclChannel;

/// A call, from when it is made until the GPU has run it: that may be long after it has returned.
/// Destroying it makes no CUDA call.
class Ticket {
 public:
  enum class Route : std::uint8_t { Open, Nccl, Staged };

  /// On the caller's thread: the call will see what is on its stream now.
  Ticket(const Call& made, std::shared_ptr<NcclChannel> of_group);
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket();

  /// On the caller's stream, and on the channel's.
  gpu::Event& inputs_ready() { return events_.front(); }
  gpu::Event& outputs_ready() { return events_.back(); }

  Call call;
  const std::shared_ptr<NcclChannel> channel;

  /// `Nccl` once it has its place in the order of launches.
  std::atomic<Route> route = Route::Open;
  /// Set once every rank of the call is known to have given it a place.
  std::atomic<bool> is_agreed = false;
  /// Set once `outputs_ready` is recorded.
  std::atomic<bool> is_queued = false;
  /// Set once the caller may be told that the call has succeeded.
  std::atomic<bool> is_accepted = false;
  /// The launcher's: it has seen `inputs_ready` reached.
  bool has_inputs = false;

 private:
  std::vector<std::size_t> input_counts_;
  std::vector<std::size_t> output_counts_;
  /// A list, so that they go back to their pool without an allocation.
  std::list<gpu::Event> events_;
};

}  // namespace tutti::detail
