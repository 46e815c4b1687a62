// Building and throwing errors.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <tutti/error.h>

#include "core/base/internal.h"

namespace tutti::detail {

[[noreturn]] TUTTI_INTERNAL void throw_error(ErrorKind kind, const std::string& message);

template <class... Args>
[[noreturn, gnu::cold]] void fail(ErrorKind kind, fmt::format_string<Args...> format,
                                  Args&&... args) {
  throw_error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// Refuses a caller's argument.
template <class... Args>
[[noreturn, gnu::cold]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::InvalidArgument, format, std::forward<Args>(args)...);
}

/// Throws "cannot <action>: <errno's text>".
[[noreturn]] TUTTI_INTERNAL void fail_errno(std::string_view action,
                                            ErrorKind kind = ErrorKind::System);

/// `what()` without the leading "tutti: ", for use inside another message. For `std::bad_alloc` it
/// is "out of memory", which takes no allocation.
TUTTI_INTERNAL std::string cause_of(const std::exception& error);

/// In a `catch` block: the same for the exception in flight, of whatever type.
TUTTI_INTERNAL std::string current_cause();

/// In a destructor that an exception runs: the same if that exception came from `fail`, and
/// otherwise nothing. The language shows an exception only to its handler.
std::string_view unwinding_cause();

}  // namespace tutti::detail
