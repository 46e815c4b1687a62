#include "core/device/cuda/stream.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "core/device/cuda/per_device.h"
#include "core/device/gpu.h"

namespace tutti::detail::gpu {
namespace {

using namespace std::chrono_literals;

class DeferredFailure {
 public:
  explicit DeferredFailure(Device /*device*/) {}

  std::exception_ptr exchange(std::exception_ptr failure) {
    const std::lock_guard lock(mutex_);
    return std::exchange(failure_, std::move(failure));
  }

 private:
  std::mutex mutex_;
  std::exception_ptr failure_;
};

CUstream create_stream(Device device) {
  const DeviceScope scope(device);
  int lowest = 0;
  int highest = 0;
  check(driver().cuCtxGetStreamPriorityRange(&lowest, &highest), "create a stream");
  CUstream stream = nullptr;
  check(driver().cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, highest),
        "create a stream");
  return stream;
}

CUevent create_event(Device device) {
  const DeviceScope scope(device);
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create an event");
  return event;
}

}  // namespace

// The driver keeps a destroyed stream or event until the work queued on it is done.
Stream::Stream(Device device) : handle_(create_stream(device), driver().cuStreamDestroy) {}

Event::Event(Device device)
    : device_(device), handle_(create_event(device), driver().cuEventDestroy) {}

void Event::record(StreamHandle stream) {
  const DeviceScope scope(device_);
  check(driver().cuEventRecord(handle_.get(), static_cast<CUstream>(stream)), "record an event");
}

void Event::precede(StreamHandle stream) const {
  const DeviceScope scope(device_);
  check(driver().cuStreamWaitEvent(static_cast<CUstream>(stream), handle_.get(), 0),
        "order two streams");
}

bool Event::reached() const {
  const DeviceScope scope(device_);
  const CUresult result = driver().cuEventQuery(handle_.get());
  if (result == CUDA_ERROR_NOT_READY) return false;
  check(result, "finish the work queued on a GPU");
  return true;
}

// Polls, as the driver's own wait could not be left while a collective hangs on the GPU.
void Event::wait() const {
  auto& deferred = per_device<DeferredFailure>(device_);
  const Backoff backoff;
  for (;;) {
    // In this order: an aborted collective ends only after its failure has been deferred.
    const bool done = reached();
    if (const std::exception_ptr failure = deferred.exchange(nullptr)) {
      std::rethrow_exception(failure);
    }
    if (done) return;
    backoff.pause();
  }
}

void Backoff::pause() const {
  const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start_;
  if (waited < 1ms) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 32, 5ms));
  }
}

void defer_failure(Device device, std::exception_ptr failure) {
  per_device<DeferredFailure>(device).exchange(std::move(failure));
}

void synchronize(Device device, StreamHandle stream) {
  Event end(device);
  end.record(stream);
  end.wait();
}

}  // namespace tutti::detail::gpu
