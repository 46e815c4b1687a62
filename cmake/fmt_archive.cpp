// The one function of fmt's library that Tutti's libraries call, compiled from fmt's headers.
// Debian ships no libfmt.a, so without this no program could be linked with -static.

#define FMT_HEADER_ONLY
#include <string>

#include <fmt/format.h>

namespace {

/// Taking its address makes the compiler emit it. It is weak, so a program may bring its own fmt.
[[gnu::used]] std::string (*const kept)(fmt::string_view, fmt::format_args) = &fmt::vformat;

}  // namespace
