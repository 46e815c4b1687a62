// Text as people's programs save it.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::detail {

/// UTF-8 without a byte-order mark, from UTF-8, UTF-16, UTF-32 or, failing those, Windows-1252.
std::string decode_text(std::string bytes);
/// A code point that does not exist becomes U+FFFD.
void append_utf8(std::string& text, char32_t code);

/// Without blanks at its ends, no-break and zero-width ones included.
std::string_view trim(std::string_view text);
/// Changes ASCII letters only.
std::string lower_case(std::string_view text);
bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices);

/// For messages: in quotes, on one line, and shortened.
std::string excerpt(std::string_view text);
/// For messages: the first few.
std::string list_some(const std::vector<std::string>& names);

}  // namespace tutti::detail
