#include "core/device/device.h"

#include <atomic>
#include <cstring>
#include <new>

#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/device/gpu.h"

namespace tutti::detail {
namespace {

constexpr std::align_val_t kCacheLine{64};

std::atomic<bool>& deterministic_mode() {
  static std::atomic<bool> on = env_integer("TUTTI_REPRODUCIBLE", 0, 1) == 1;
  return on;
}

}  // namespace

void require_device(Device device) {
  if (device.is_cpu()) return;
  const int count = gpu_count();
  if (count == 0) {
    fail(ErrorKind::Unavailable, "cannot use a GPU: {}. \"auto\" would run on the CPU.",
         why_no_gpu());
  }
  if (device.index < 0 || device.index >= count) {
    fail(ErrorKind::Unavailable,
         "there is no {}: this process sees {} GPU{}, numbered from 0 in the order of "
         "CUDA_VISIBLE_DEVICES",
         to_string(device), count, count == 1 ? "" : "s");
  }
}

std::shared_ptr<void> allocate(Device device, std::size_t bytes, StreamHandle stream) {
  require_device(device);
  if (bytes == 0) return nullptr;
  if (!device.is_cpu()) return gpu::allocate(device, bytes, stream);
  void* memory = ::operator new(bytes, kCacheLine, std::nothrow);
  if (!memory) fail(ErrorKind::Unavailable, "cannot allocate {} bytes: out of memory", bytes);
  return {memory, [](void* block) { ::operator delete(block, kCacheLine); }};
}

std::shared_ptr<void> upload(ConstView data, Device device) {
  require_device(device);
  if (data.count() > 0 && data.device().is_cpu() && !device.is_cpu()) {
    return gpu::upload(data, device);
  }
  std::shared_ptr<void> memory = allocate(device, data.size_bytes());
  copy(data, {memory.get(), data.count(), data.dtype(), device});
  return memory;
}

void copy(ConstView from, View to, StreamHandle stream) {
  if (from.size_bytes() != to.size_bytes()) {
    refuse("cannot copy {} bytes into {}", from.size_bytes(), to.size_bytes());
  }
  if (from.count() == 0 || from.data() == to.data()) return;
  if (from.device().is_cpu() && to.device().is_cpu()) {
    std::memmove(to.data(), from.data(), from.size_bytes());
  } else {
    gpu::copy(from, to, stream);
  }
}

void zero(View data, StreamHandle stream) {
  if (data.count() == 0) return;
  if (data.device().is_cpu()) {
    std::memset(data.data(), 0, data.size_bytes());
  } else {
    gpu::zero(data, stream);
  }
}

bool deterministic() { return deterministic_mode(); }

void set_deterministic(bool on) { deterministic_mode() = on; }

void synchronize(Device device, StreamHandle stream) {
  if (!device.is_cpu()) gpu::synchronize(device, stream);
}

}  // namespace tutti::detail
