// One NCCL communicator and its stream.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "backends/cuda/nccl_api.h"
#include "core/device/cuda/memory.h"

namespace tutti::detail {

/// Makes a non-blocking communicator read like a blocking one that can be given up. One thread
/// owns it from start to end, with its GPU current.
class NcclComm {
 public:
  struct Member {
    ncclUniqueId id;
    int rank;
    int size;
    Device device;
  };

  /// `while_waiting` is called between polls, and throws to give up.
  NcclComm(const Member& member, std::function<void()> while_waiting);
  NcclComm(const NcclComm&) = delete;
  NcclComm& operator=(const NcclComm&) = delete;
  ~NcclComm() { abort(); }

  void join();
  /// Makes the NCCL calls of `calls` one group, and returns once they are on the stream.
  void group(const std::function<void()>& calls);
  /// Throws if NCCL has met an error in the background.
  void check_health() const;
  void finish();
  /// Ends the work on the GPU, unless `finish` has succeeded.
  void abort() noexcept;

  /// For use inside `group`. No bytes make no message.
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
  ncclResult_t state() const;
  void settle(ncclResult_t result) const;

  Member member_;
  std::function<void()> while_waiting_;
  gpu::Stream stream_;
  ncclComm_t comm_ = nullptr;
  std::shared_ptr<void> scratch_;
};

}  // namespace tutti::detail
