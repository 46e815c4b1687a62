#include "core/base/environment.h"

#include <charconv>
#include <cstdlib>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

template <class Number>
bool parse(const std::string& text, Number& value) {
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  return result.ec == std::errc{} && result.ptr == end;
}

}  // namespace

std::optional<std::string> env_text(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::int64_t> env_integer(const char* name, std::int64_t min, std::int64_t max) {
  const auto text = env_text(name);
  if (!text) return std::nullopt;
  std::int64_t value = 0;
  if (!parse(*text, value) || value < min || value > max) {
    fail(ErrorKind::Startup, "{} is \"{}\". Set it to a whole number from {} to {}.", name, *text,
         min, max);
  }
  return value;
}

std::optional<double> env_seconds(const char* name) {
  const auto text = env_text(name);
  if (!text) return std::nullopt;
  double value = 0;
  if (!parse(*text, value) || !(value > 0)) {
    fail(ErrorKind::Startup, "{} is \"{}\". Set it to a number of seconds above 0.", name, *text);
  }
  return value;
}

}  // namespace tutti::detail
