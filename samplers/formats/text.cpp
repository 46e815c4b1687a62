#include "samplers/formats/text.h"

#include <algorithm>
#include <bit>
#include <cstdint>

namespace tutti::detail {
namespace {

using namespace std::string_view_literals;

constexpr char32_t kReplacement = 0xFFFD;
constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

bool continues(char byte) { return (byte & 0xC0) == 0x80; }
bool is_surrogate(char32_t code) { return code >= 0xD800 && code < 0xE000; }

bool is_utf8(std::string_view text) {
  for (std::size_t at = 0; at < text.size();) {
    const auto lead = static_cast<std::uint8_t>(text[at++]);
    if (lead < 0x80) continue;
    const int more = std::countl_one(lead) - 1;
    if (more < 1 || more > 3) return false;
    char32_t code = lead & (0x3F >> more);
    for (int count = 0; count < more; ++count) {
      if (at == text.size() || !continues(text[at])) return false;
      code = code << 6 | (text[at++] & 0x3F);
    }
    const char32_t least = more == 1 ? 0x80 : more == 2 ? 0x800 : 0x10000;
    if (code < least || code > 0x10FFFF || is_surrogate(code)) return false;
  }
  return true;
}

std::string from_windows_1252(std::string_view bytes) {
  // Bytes 0x80 to 0x9F. All others are their own code points.
  constexpr std::u16string_view kExceptions = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8DŽ\x8F\x90‘’“”•–—˜™š›œ\x9DžŸ";
  static_assert(kExceptions.size() == 32);
  std::string text;
  text.reserve(bytes.size());
  for (const std::uint8_t byte : bytes) {
    append_utf8(text, byte >= 0x80 && byte < 0xA0 ? kExceptions[byte - 0x80] : byte);
  }
  return text;
}

std::string from_wide(std::string_view bytes, std::size_t width, bool big_endian) {
  const auto unit = [&](std::size_t at) {
    char32_t code = 0;
    for (std::size_t place = 0; place < width && at + width <= bytes.size(); ++place) {
      code = code << 8 |
             static_cast<std::uint8_t>(bytes[at + (big_endian ? place : width - 1 - place)]);
    }
    return code;
  };
  std::string text;
  text.reserve(bytes.size() / width);
  for (std::size_t at = 0; at + width <= bytes.size(); at += width) {
    char32_t code = unit(at);
    if (code >> 10 == 0xD800 >> 10 && unit(at + width) >> 10 == 0xDC00 >> 10) {
      at += width;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    append_utf8(text, code);
  }
  return text;
}

/// A table is mostly ASCII, which in UTF-16 has a zero in every other byte.
bool has_zeros_at(std::string_view bytes, std::size_t parity) {
  bytes = bytes.substr(0, 4096);
  std::size_t zeros = 0;
  for (std::size_t at = parity; at < bytes.size(); at += 2) {
    zeros += bytes[at] == '\0' && bytes[std::min(at ^ 1, bytes.size() - 1)] != '\0' ? 1 : 0;
  }
  return zeros * 4 > bytes.size();
}

}  // namespace

void append_utf8(std::string& text, char32_t code) {
  if (code > 0x10FFFF || is_surrogate(code)) code = kReplacement;
  const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>((more == 0 ? 0 : 0xFF80U >> more) | code >> (6 * more));
  for (int shift = 6 * (more - 1); shift >= 0; shift -= 6) {
    text += static_cast<char>(0x80 | (code >> shift & 0x3F));
  }
}

std::string decode_text(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv)) {
    bytes = from_wide(bytes, 4, false);
  } else if (bytes.starts_with("\0\0\xFE\xFF"sv)) {
    bytes = from_wide(bytes, 4, true);
  } else if (bytes.starts_with("\xFF\xFE") || has_zeros_at(bytes, 1)) {
    bytes = from_wide(bytes, 2, false);
  } else if (bytes.starts_with("\xFE\xFF") || has_zeros_at(bytes, 0)) {
    bytes = from_wide(bytes, 2, true);
  }
  if (bytes.starts_with(kUtf8Mark)) bytes.erase(0, kUtf8Mark.size());
  if (is_utf8(bytes)) return bytes;
  return from_windows_1252(bytes);
}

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
