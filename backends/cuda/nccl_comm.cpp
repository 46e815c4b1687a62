#include "backends/cuda/nccl_comm.h"

#include <utility>

#include "core/base/fail.h"
#include "core/base/log.h"

namespace tutti::detail {

NcclComm::NcclComm(const Member& member, std::function<void()> while_waiting)
    : member_(member), while_waiting_(std::move(while_waiting)), stream_(member.device) {}

void NcclComm::abort() noexcept {
  try {
    if (comm_ == nullptr) return;
    check(nccl().ncclCommAbort(std::exchange(comm_, nullptr)));
    // Copies and kernels behind the aborted calls still write to their callers' memory.
    gpu::Event end(device());
    end.record(stream());
    for (const gpu::Backoff backoff; !end.reached();) backoff.pause();
  } catch (const Error& error) {  // The failure that led here is the one to report.
    log(LogLevel::Debug, cause_of(error));
  }
}

void NcclComm::join() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  settle(nccl().ncclCommInitRankConfig(&comm_, member_.size, member_.id, member_.rank, &config));
}

void NcclComm::group(const std::function<void()>& calls) {
  check(nccl().ncclGroupStart());
  try {
    calls();
  } catch (...) {
    nccl().ncclGroupEnd();  // Inside an open group, the abort that follows would be put off.
    throw;
  }
  settle(nccl().ncclGroupEnd());
}

void NcclComm::check_health() const { check(state()); }

void NcclComm::finish() {
  settle(nccl().ncclCommFinalize(comm_));
  check(nccl().ncclCommDestroy(std::exchange(comm_, nullptr)));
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

ncclResult_t NcclComm::state() const {
  ncclResult_t state = ncclSuccess;
  check(nccl().ncclCommGetAsyncError(comm_, &state));
  return state;
}

// Until the state is success, the call is not on its stream and no other may be made.
void NcclComm::settle(ncclResult_t result) const {
  check(result);
  const gpu::Backoff backoff;
  while ((result = state()) == ncclInProgress) {
    while_waiting_();
    backoff.pause();
  }
  check(result);
}

}  // namespace tutti::detail
