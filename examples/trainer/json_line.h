// Writing JSON on one line. The library is slow to compile, so few files should include this.
#pragma once

#include <string>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

using Json = nlohmann::ordered_json;

/// The library puts a space after a colon only when it also breaks lines, so these are joined.
inline std::string on_one_line(const Json& value) {
  std::string text = value.dump(0, ' ', false, Json::error_handler_t::replace);
  for (auto at = text.find(",\n"); at != text.npos; at = text.find(",\n", at)) text[++at] = ' ';
  std::erase(text, '\n');
  return text;
}

/// The library would print every digit of a double, so `number` is rounded as `format` says first.
double shortened(const char* format, auto number) {
  return std::stod(fmt::format(fmt::runtime(format), number));
}
