#include "core/device/cuda/launch.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "core/base/arithmetic.h"
#include "core/device/cuda/driver.h"
#include "core/device/cuda/per_device.h"

namespace tutti::detail::gpu {
namespace {

/// Enough to fill any GPU many times over. Threads loop over the indices that remain.
constexpr std::int64_t kMostBlocks = 1 << 16;

struct Images {
  std::mutex mutex;
  std::vector<const void*> all;
};

Images& images() {
  static auto& registered = *new Images;
  return registered;
}

void load_functions([[maybe_unused]] CUmodule module) {
#if CUDA_VERSION >= 12040
  int version = 0;
  check(driver().cuDriverGetVersion(&version), "load Tutti's GPU kernels");
  if (version < 12040) return;
  struct {
    const Library& library = driver().library;
    TUTTI_IMPORT(cuModuleGetFunctionCount);
    TUTTI_IMPORT(cuModuleEnumerateFunctions);
    TUTTI_IMPORT(cuFuncLoad);
  } const table;
  unsigned count = 0;
  check(table.cuModuleGetFunctionCount(&count, module), "count Tutti's GPU kernels");
  std::vector<CUfunction> functions(count);
  check(table.cuModuleEnumerateFunctions(functions.data(), count, module),
        "list Tutti's GPU kernels");
  for (CUfunction function : functions) check(table.cuFuncLoad(function), "load a GPU kernel");
#endif
}

class LoadedKernels {
 public:
  explicit LoadedKernels(Device /*device*/) {}

  CUfunction find(const void* image, const char* entry) {
    const std::lock_guard lock(mutex_);
    CUfunction& function = functions_[entry];
    if (function) return function;
    CUmodule module = module_of(image);
    check(driver().cuModuleGetFunction(&function, module, entry), std::string("find ") + entry);
    return function;
  }

  void load_whole(const void* image) {
    const std::lock_guard lock(mutex_);
    if (whole_.contains(image)) return;
    load_functions(module_of(image));
    whole_.insert(image);
  }

 private:
  CUmodule module_of(const void* image) {
    CUmodule& module = modules_[image];
    if (!module) check(driver().cuModuleLoadData(&module, image), "load Tutti's GPU kernels");
    return module;
  }

  std::mutex mutex_;
  std::set<const void*> whole_;
  std::map<const void*, CUmodule> modules_;
  std::map<const char*, CUfunction> functions_;  // By the address of a literal.
};

}  // namespace

bool register_kernels(const void* image) noexcept {
  const std::lock_guard lock(images().mutex);
  images().all.push_back(image);
  return true;
}

void load_all_kernels(Device device) {
  const DeviceScope scope(device);
  const std::lock_guard lock(images().mutex);
  for (const void* image : images().all) per_device<LoadedKernels>(device).load_whole(image);
}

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
