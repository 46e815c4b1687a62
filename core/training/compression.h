#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

#include <tutti/reducer.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// Refuses a type in which gradients cannot travel, and compression beside a hook.
TUTTI_INTERNAL void check_compression(std::optional<DType> type, const CommHook& hook);

/// What compression needs of the device that holds the buckets.
struct CompressionKernels {
  /// Memory for a bucket's compressed copy, which is held until its exchange is done.
  std::function<std::shared_ptr<void>(const GradientBucket& bucket, std::size_t bytes)> allocate;
  std::function<void(View from, View to)> convert;
};

/// For buckets on the CPU. Each keeps its memory from step to step.
CompressionKernels host_compression_kernels();

/// Averages float32 buckets in the 16-bit `type`.
TUTTI_INTERNAL CommHook compression_hook(DType type, CompressionKernels kernels);

}  // namespace tutti::detail
