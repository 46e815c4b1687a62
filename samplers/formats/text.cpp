#include "samplers/formats/text.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include <fmt/core.h>
#include <utf8proc.h>

namespace tutti::detail {
namespace {

using namespace std::string_view_literals;

bool continues(char byte) { return (byte & 0xC0) == 0x80; }

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

std::string without_colour_codes(std::string_view text) {
  std::string plain(text);
  for (std::size_t at = 0; (at = plain.find("\x1B[", at)) != plain.npos;) {
    const std::size_t last = plain.find_first_not_of("0123456789;:", at + 2);
    plain.erase(at, last == plain.npos ? last : last + 1 - at);
  }
  return plain;
}

std::string normalized(std::string_view text, int more_options) {
  std::string plain = without_colour_codes(text);
  const int options = UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_IGNORE | UTF8PROC_STRIPCC |
                      UTF8PROC_LUMP | UTF8PROC_NLF2LF | more_options;
  utf8proc_uint8_t* mapped = nullptr;
  const auto size = utf8proc_map(bytes_of(plain), std::ssize(plain), &mapped,
                                 static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  // What is no valid Unicode is compared as it is.
  if (size >= 0) plain.assign(mapped, mapped + size);
  std::erase_if(plain, [](char byte) { return byte == ' ' || byte == '\n'; });
  return plain;
}

std::string name_first_character(std::string_view text) {
  if (text.empty()) return "nothing";
  utf8proc_int32_t code = 0;
  utf8proc_iterate(bytes_of(text), std::ssize(text), &code);
  return fmt::format("U+{:04X}", code < 0 ? 0xFFFD : code);
}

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

std::string appearance(std::string_view text) { return normalized(text, 0); }

std::string caseless_appearance(std::string_view text) {
  return normalized(text, UTF8PROC_CASEFOLD);
}

std::string first_difference(std::string_view text, std::string_view other) {
  std::size_t at = std::ranges::mismatch(text, other).in1 - text.begin();
  while (at > 0 && at < text.size() && continues(text[at])) --at;
  return fmt::format("{} against {}", name_first_character(text.substr(at)),
                     name_first_character(other.substr(at)));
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
