// Tutti's own messages, on standard error.
#pragma once

#include <string_view>

#include "core/base/internal.h"

namespace tutti::detail {

enum class Severity { Debug, Info, Warning, Error, Off };

/// The least severity that is printed: `TUTTI_LOG`, or `fallback` where that is unset.
TUTTI_INTERNAL Severity log_threshold(Severity fallback = Severity::Warning);

/// Writes `text` and a newline in one piece, so that ranks' lines do not mix. Never raises SIGPIPE.
TUTTI_INTERNAL void write_line(int descriptor, std::string_view text);

TUTTI_INTERNAL void log(Severity severity, std::string_view message);

}  // namespace tutti::detail
