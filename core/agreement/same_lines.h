#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <tutti/comm.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// Collective. Unless all ranks pass the same `lines`, all throw a `Mismatch` on `subject` that
/// shows each rank's version of the first line that differs, and ends with `remedy`.
TUTTI_INTERNAL void require_same_lines(const Communicator& group,
                                       const std::vector<std::string>& lines,
                                       std::string_view subject, std::string_view remedy,
                                       const CallOptions& options);

}  // namespace tutti::detail
