// Building and throwing errors.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <tutti/error.h>

#include "core/base/internal.h"

namespace tutti::detail {

template <class... Args>
[[noreturn, gnu::cold]] void fail(ErrorKind kind, fmt::format_string<Args...> format,
                                  Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// Refuses a caller's argument.
template <class... Args>
[[noreturn, gnu::cold]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::InvalidArgument, format, std::forward<Args>(args)...);
}

/// Throws "cannot <action>: <errno's text>".
[[noreturn]] TUTTI_INTERNAL void fail_errno(std::string_view action,
                                            ErrorKind kind = ErrorKind::System);

/// `what()` without the leading "tutti: ", for use inside another message.
TUTTI_INTERNAL std::string cause_of(const std::exception& error);

/// In a `catch` block: the same for the exception in flight, of whatever type.
TUTTI_INTERNAL std::string current_cause();

}  // namespace tutti::detail
