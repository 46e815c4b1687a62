#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "core/device/device.h"

namespace tutti::detail::gpu {

/// The one `T` of a GPU, made as `T(device)` on first use. It is never destroyed: the driver may
/// be gone by the time static destructors run, and tensors may outlive them.
template <class T>
T& per_device(Device device) {
  struct Instances {
    std::mutex mutex;
    std::vector<std::unique_ptr<T>> by_index{static_cast<std::size_t>(gpu_count())};
  };
  static auto& instances = *new Instances;
  require_device(device);
  const std::lock_guard lock(instances.mutex);
  std::unique_ptr<T>& instance = instances.by_index.at(device.index);
  if (!instance) instance = std::make_unique<T>(device);
  return *instance;
}

}  // namespace tutti::detail::gpu
