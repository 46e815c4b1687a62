#include "core/device/cuda/driver.h"

#include <pthread.h>

#include <array>
#include <cstdlib>
#include <optional>

#include "core/base/descriptor.h"
#include "core/base/environment.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/device/cuda/per_device.h"
#include "core/device/gpu.h"

namespace tutti::detail::gpu {
namespace {

std::string describe(const Driver& table, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (table.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      table.cuGetErrorString(result, &text) != CUDA_SUCCESS) {
    return fmt::format("CUDA error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", text, name);
}

/// What this process found when it first looked for GPUs.
struct Machine {
  std::optional<Driver> table;
  int count = 0;
  std::string missing;

  Machine() {
    reserve_standard_descriptors();
    try {
      table.emplace();
    } catch (const Error& error) {
      missing = fmt::format("NVIDIA's driver is missing ({})", cause_of(error));
      return;
    }
    const CUresult started = table->cuInit(0);
    int version = 0;
    if (started == CUDA_ERROR_NO_DEVICE || started == CUDA_ERROR_STUB_LIBRARY) {
      missing = "NVIDIA's driver finds no GPU";
      if (std::getenv("CUDA_VISIBLE_DEVICES")) {
        missing += fmt::format(" with CUDA_VISIBLE_DEVICES=\"{}\"",
                               env_text("CUDA_VISIBLE_DEVICES").value_or(""));
      }
    } else if (started != CUDA_SUCCESS) {
      unusable("NVIDIA's driver does not start: " + describe(*table, started));
    } else if (table->cuDriverGetVersion(&version); version / 1000 < CUDA_VERSION / 1000) {
      unusable(fmt::format("NVIDIA's driver supports CUDA {}, and this build needs CUDA {}",
                           version / 1000, CUDA_VERSION / 1000));
    } else if (table->cuDeviceGetCount(&count) != CUDA_SUCCESS || count == 0) {
      missing = "NVIDIA's driver finds no GPU";
    }
  }

  /// Whoever has a driver expects a GPU, and should not train on the CPU unawares.
  void unusable(std::string why) {
    missing = std::move(why);
    log(LogLevel::Warning, "no GPU can be used: " + missing);
  }
};

Machine& machine() {
  static Machine& found = []() -> Machine& {
    auto* made = new Machine;
    if (made->count == 0) return *made;
    pthread_atfork(nullptr, nullptr, [] {
      machine().count = 0;
      machine().missing =
          "this process was forked from one that had started CUDA (call spawn first)";
    });
    return *made;
  }();
  return found;
}

CUdevice handle_of(Device device) {
  CUdevice handle = 0;
  check(driver().cuDeviceGet(&handle, device.index), "find " + to_string(device));
  return handle;
}

struct PrimaryContext {
  CUcontext handle = nullptr;

  explicit PrimaryContext(Device device) {
    check(driver().cuDevicePrimaryCtxRetain(&handle, handle_of(device)),
          "open " + to_string(device));
  }
};

/// The GPU of this thread's innermost `DeviceScope`.
thread_local int scoped_index = -1;

}  // namespace

const Driver& driver() {
  if (machine().count == 0) require_device(Device::cuda());
  return *machine().table;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  ErrorKind kind = ErrorKind::System;
  std::string_view remedy;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    kind = ErrorKind::Unavailable;
    remedy = ". Use a smaller batch or model, or shard it.";
  } else if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_INVALID_PTX ||
             result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
    kind = ErrorKind::Unavailable;
    remedy = ". Build with this GPU's compute capability in TUTTI_CUDA_ARCHITECTURES.";
  }
  fail(kind, "cannot {}: {}{}", action, describe(driver(), result), remedy);
}

DeviceScope::DeviceScope(Device device) : outer_(scoped_index), index_(device.index) {
  if (index_ == outer_ && index_ >= 0) return;
  check(driver().cuCtxPushCurrent(per_device<PrimaryContext>(device).handle), "select a GPU");
  scoped_index = index_;
}

DeviceScope::~DeviceScope() {
  if (index_ == outer_) return;
  scoped_index = outer_;
  CUcontext left = nullptr;
  machine().table->cuCtxPopCurrent(&left);
}

std::string identity(Device device) {
  CUuuid uuid{};
  check(driver().cuDeviceGetUuid(&uuid, handle_of(device)), "identify " + to_string(device));
  return {uuid.bytes, sizeof uuid.bytes};
}

std::string bus_id(Device device) {
  std::array<char, 32> text{};
  check(driver().cuDeviceGetPCIBusId(text.data(), text.size(), handle_of(device)),
        "identify " + to_string(device));
  return text.data();
}

}  // namespace tutti::detail::gpu

namespace tutti::detail {

int gpu_count() { return gpu::machine().count; }

std::string why_no_gpu() { return gpu::machine().missing; }

}  // namespace tutti::detail
