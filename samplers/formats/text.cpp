#include "samplers/formats/text.h"

#include <algorithm>
#include <cstdint>

namespace tutti::detail {
namespace {

using namespace std::string_view_literals;

bool continues(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace

std::string_view trim(std::string_view text) {
  const auto is_solid = [](char byte) { return static_cast<signed char>(byte) > ' '; };
  while (!text.empty() && !(is_solid(text.front()) && is_solid(text.back()))) {
    const std::size_t before = text.size();
    // The last is a byte-order mark, which files joined by `cat` have in their middle.
    for (const std::string_view blank : {" "sv, "\t"sv, "\r"sv, "\n"sv, "\u00A0"sv, "\u202F"sv,
                                         "\u200B"sv, "\u3000"sv, kUtf8Mark}) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
    if (text.size() == before) break;
  }
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

std::string excerpt(std::string_view text) {
  std::size_t length = std::min<std::size_t>(text.size(), 40);
  while (length > 0 && length < text.size() && continues(text[length])) --length;
  std::string shown = "\"";
  for (const char letter : text.substr(0, length)) {
    shown += static_cast<std::uint8_t>(letter) < ' ' ? ' ' : letter;
  }
  return shown + (length < text.size() ? "...\"" : "\"");
}

std::string list_some(const std::vector<std::string>& names) {
  constexpr std::size_t kMostShown = 12;
  std::string text;
  for (std::size_t index = 0; index < std::min(names.size(), kMostShown); ++index) {
    text += index == 0 ? "" : ", ";
    text += excerpt(names[index]);
  }
  if (names.size() > kMostShown) {
    text.append(" and ").append(std::to_string(names.size() - kMostShown)).append(" more");
  }
  return text;
}

}  // namespace tutti::detail
