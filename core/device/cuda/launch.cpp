#include "core/device/cuda/launch.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/base/arithmetic.h"
#include "core/device/cuda/driver.h"
#include "core/device/cuda/per_device.h"

namespace tutti::detail::gpu {
namespace {

/// Enough to fill any GPU many times over. Threads loop over the indices that remain.
constexpr std::int64_t kMostBlocks = 1 << 16;

class LoadedKernels {
 public:
  explicit LoadedKernels(Device /*device*/) {}

  CUfunction find(const void* image, const char* entry) {
    const std::lock_guard lock(mutex_);
    CUfunction& function = functions_[entry];
    if (function) return function;
    CUmodule& module = modules_[image];
    if (!module) check(driver().cuModuleLoadData(&module, image), "load Tutti's GPU kernels");
    check(driver().cuModuleGetFunction(&function, module, entry), std::string("find ") + entry);
    return function;
  }

 private:
  std::mutex mutex_;
  std::map<const void*, CUmodule> modules_;
  std::map<const char*, CUfunction> functions_;  // By the address of a literal.
};

}  // namespace

void launch_entry(const void* image, const char* entry, const void* kernel, std::int64_t count,
                  Device device, StreamHandle stream) {
  launch_blocks(image, entry, kernel, divide_up(count, kBlockThreads), kBlockThreads, device,
                stream);
}

void launch_blocks(const void* image, const char* entry, const void* kernel, std::int64_t count,
                   unsigned threads, Device device, StreamHandle stream) {
  if (count == 0) return;
  const DeviceScope scope(device);
  CUfunction function = per_device<LoadedKernels>(device).find(image, entry);
  const auto blocks = static_cast<unsigned>(std::min(count, kMostBlocks));
  void* argument = const_cast<void*>(kernel);
  check(driver().cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0,
                                static_cast<CUstream>(stream), &argument, nullptr),
        "launch a GPU kernel");
}

}  // namespace tutti::detail::gpu
