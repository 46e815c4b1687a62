#pragma once

#include <optional>

#include <tutti/reducer.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// Refuses a type in which gradients cannot travel, and compression beside a hook.
TUTTI_INTERNAL void check_compression(std::optional<DType> type, const CommHook& hook);

/// Averages float32 buckets on the CPU in the 16-bit `type`.
CommHook compression_hook(DType type);

}  // namespace tutti::detail
