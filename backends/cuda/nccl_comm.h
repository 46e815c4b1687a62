// One NCCL communicator and its stream.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>

#include "backends/cuda/nccl_api.h"
#include "core/device/cuda/memory.h"

namespace tutti::detail {

/// Makes a non-blocking communicator read like a blocking one that can be given up. One thread
/// launches, and another does the rest. Both have its GPU current.
class NcclComm {
 public:
  struct Member {
    ncclUniqueId id = {};
    int rank = 0;
    int size = 0;
    Device device;
  };
  /// Is called between polls, and may throw to give up.
  using Meanwhile = std::function<void()>;

  explicit NcclComm(const Member& member) : member_(member), stream_(member.device) {}

  void join(const Meanwhile& meanwhile);
  /// Throws if NCCL has met an error in the background. Makes no CUDA call.
  void check_health();
  void finish(const Meanwhile& meanwhile);
  /// Ends NCCL's work on the GPU, and any launch. Makes no CUDA call first.
  void abort() noexcept;
  /// Waits for the copies and kernels behind aborted calls, which write to their callers' memory.
  void drain() noexcept;

  // For launching.
  void set_while_launching(const Meanwhile* meanwhile) { while_launching_ = meanwhile; }
  /// Makes the one NCCL call of `single`, and returns once it is on the stream.
  void call(const std::function<void()>& single);
  /// The same for calls that must make progress together.
  void group(const std::function<void()>& calls);
  /// For use inside those two. No bytes make no message.
  void send(const std::byte* data, std::size_t bytes, int peer) const;
  void receive(std::byte* data, std::size_t bytes, int peer) const;

  int rank() const { return member_.rank; }
  int size() const { return member_.size; }
  Device device() const { return member_.device; }
  ncclComm_t handle() const { return comm_; }
  CUstream stream() const { return stream_.handle(); }

  static constexpr std::size_t kScratchBytes = std::size_t{32} << 20;
  /// Working memory for this stream.
  std::byte* scratch();

 private:
  /// Throws if the communicator is gone.
  std::unique_lock<std::mutex> enter();
  ncclResult_t state() const;
  void settle(const Meanwhile& meanwhile);

  Member member_;
  gpu::Stream stream_;
  /// NCCL takes one thread at a time.
  std::mutex mutex_;
  ncclComm_t comm_ = nullptr;
  std::atomic<bool> is_gone_ = false;

  const Meanwhile* while_launching_ = nullptr;
  std::shared_ptr<void> scratch_;
};

}  // namespace tutti::detail
