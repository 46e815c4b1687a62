// Launching the kernels of a .cu file that tutti_add_kernels has compiled and embedded.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/device/cuda/kernel.h"
#include "core/device/device.h"

namespace tutti::detail::gpu {

/// tutti_add_kernels has this called for each image, before `main`.
TUTTI_INTERNAL bool register_kernels(const void* image) noexcept;
/// Loads every registered kernel now, instead of at its first launch. That takes CUDA 12.4; with an
/// older one it loads only their modules.
void load_all_kernels(Device device);

TUTTI_INTERNAL void launch_entry(const void* image, const char* entry, const void* kernel,
                                 std::int64_t count, Device device, StreamHandle stream);

/// For a kernel whose `threads` work together on each of its `count` items.
TUTTI_INTERNAL void launch_blocks(const void* image, const char* entry, const void* kernel,
                                  std::int64_t count, unsigned threads, Device device,
                                  StreamHandle stream);

template <class Kernel>
void launch(const void* image, const Kernel& kernel, Device device, StreamHandle stream = nullptr) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 4000,
                "a kernel's arguments are copied as bytes, and 4 KiB at most");
  launch_entry(image, entry_point(kernel), &kernel, kernel.count, device, stream);
}

}  // namespace tutti::detail::gpu
