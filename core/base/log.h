// Tutti's own messages, on standard error.
#pragma once

#include <string_view>

#include <tutti/helpers.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// Whether `TUTTI_LOG` lets such messages through. Throws if the variable is malformed.
bool is_logged(LogLevel level);

/// Writes `text` and a newline in one piece, so that ranks' lines do not mix. Never raises SIGPIPE.
/// Returns the `errno` of a failure, or 0.
TUTTI_INTERNAL int write_line(int descriptor, std::string_view text);

/// Works without memory, too.
TUTTI_INTERNAL void log(LogLevel level, std::string_view message);

}  // namespace tutti::detail
