#include "backends/cuda/nccl_comm.h"

#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/stopwatch.h"

namespace tutti::detail {
namespace {

/// A non-blocking call that takes longer than this is blocked in the driver.
constexpr Seconds kLongestCall(5);

}  // namespace

void NcclComm::join(const Meanwhile& meanwhile) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  check(nccl().ncclCommInitRankConfig(&comm_, member_.size, member_.id, member_.rank, &config));
  settle(meanwhile);
}

void NcclComm::check_health() {
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) check(state());
}

void NcclComm::finish(const Meanwhile& meanwhile) {
  check(nccl().ncclCommFinalize(comm_));
  settle(meanwhile);
  is_gone_ = true;
  check(nccl().ncclCommDestroy(comm_));
}

void NcclComm::abort() noexcept try {
  // NCCL wants no other thread inside. But one that is blocked there waits for this very abort.
  std::unique_lock lock(mutex_, std::defer_lock);
  const gpu::Backoff backoff;
  for (Stopwatch waited; !lock.try_lock() && waited.elapsed() < kLongestCall;) backoff.pause();
  if (comm_ != nullptr && !is_gone_.exchange(true)) check(nccl().ncclCommAbort(comm_));
} catch (const Error& error) {  // The failure that led here is the one to report.
  log(LogLevel::Debug, cause_of(error));
}

void NcclComm::drain() noexcept try {
  gpu::Event end(device());
  end.record(stream());
  for (const gpu::Backoff backoff; !end.reached();) backoff.pause();
} catch (const Error& error) {
  log(LogLevel::Debug, cause_of(error));
}

void NcclComm::call(const std::function<void()>& single) {
  {
    const auto lock = enter();
    single();
  }
  settle(*while_launching_);
}

void NcclComm::group(const std::function<void()>& calls) {
  call([&] {
    check(nccl().ncclGroupStart());
    try {
      calls();
    } catch (...) {
      nccl().ncclGroupEnd();  // The thread goes on to launch for other communicators.
      throw;
    }
    check(nccl().ncclGroupEnd());
  });
}

void NcclComm::send(const std::byte* data, std::size_t bytes, int peer) const {
  if (bytes != 0) check(nccl().ncclSend(data, bytes, ncclUint8, peer, comm_, stream()));
}

void NcclComm::receive(std::byte* data, std::size_t bytes, int peer) const {
  if (bytes != 0) check(nccl().ncclRecv(data, bytes, ncclUint8, peer, comm_, stream()));
}

std::byte* NcclComm::scratch() {
  if (!scratch_) scratch_ = gpu::allocate_uncached(device(), kScratchBytes);
  return static_cast<std::byte*>(scratch_.get());
}

std::unique_lock<std::mutex> NcclComm::enter() {
  std::unique_lock lock(mutex_);
  if (is_gone_) fail(ErrorKind::InvalidState, "the NCCL communicator was aborted.");
  return lock;
}

ncclResult_t NcclComm::state() const {
  ncclResult_t state = ncclSuccess;
  check(nccl().ncclCommGetAsyncError(comm_, &state));
  return state;
}

// Until the state is success, the call is not on its stream and no other may be made.
void NcclComm::settle(const Meanwhile& meanwhile) {
  for (const gpu::Backoff backoff;; backoff.pause()) {
    {
      const auto lock = enter();
      const ncclResult_t result = state();
      if (result != ncclInProgress) return check(result);
    }
    meanwhile();
  }
}

}  // namespace tutti::detail
