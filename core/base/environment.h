// Reading variables. An empty one counts as unset; a malformed one is an error that names it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/base/internal.h"

namespace tutti::detail {

TUTTI_INTERNAL std::optional<std::string> env_text(const char* name);
TUTTI_INTERNAL std::optional<std::int64_t> env_integer(const char* name, std::int64_t min,
                                                       std::int64_t max);
/// A number above zero, or "inf".
std::optional<double> env_seconds(const char* name);

}  // namespace tutti::detail
