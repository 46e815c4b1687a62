// Memory and copies on any device. Everything here works on the CPU too, and in builds without
// CUDA.
//
// Work on a GPU is queued on a stream and runs later. Tensors, and any call that names no stream,
// use the device's default stream.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include <tutti/view.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// A `cudaStream_t`, as in `CallOptions`. Null is the default stream. The CPU ignores it.
using StreamHandle = void*;

/// How many GPUs this process sees. The first call loads the driver, which a forked child cannot
/// use. Without a driver, or in a build without CUDA, there are none.
TUTTI_INTERNAL int gpu_count();
/// What is missing, where `gpu_count()` is 0.
TUTTI_INTERNAL std::string why_no_gpu();
/// Throws unless `device` exists, saying what is missing.
TUTTI_INTERNAL void require_device(Device device);

/// Uninitialised memory, aligned to 64 bytes or more; null for no bytes. On a GPU it comes from a
/// cache and belongs to `stream`: it may be dropped while work on that stream still uses it.
TUTTI_INTERNAL std::shared_ptr<void> allocate(Device device, std::size_t bytes,
                                              StreamHandle stream = nullptr);

/// A copy of the CPU's `data` on `device`, for use on the default stream. It travels through pinned
/// memory on a stream of its own, beside the work queued so far: this is how batches are
/// prefetched.
TUTTI_INTERNAL std::shared_ptr<void> upload(ConstView data, Device device);

/// Copies between views of equal size in bytes, wherever they are. CPU memory is done with on
/// return, so a copy to it waits for `stream`. A copy to a GPU is only queued.
TUTTI_INTERNAL void copy(ConstView from, View to, StreamHandle stream = nullptr);
void zero(View data, StreamHandle stream = nullptr);

/// Whether GPU results must not depend on where their operands lie: `TUTTI_REPRODUCIBLE`, until a
/// job on a GPU sets it to its own option.
TUTTI_INTERNAL bool deterministic();
void set_deterministic(bool on);

/// Waits for the work queued on `stream`. Throws if it failed, or a collective on `device` did.
TUTTI_INTERNAL void synchronize(Device device, StreamHandle stream = nullptr);

}  // namespace tutti::detail
