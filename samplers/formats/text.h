// Trimming, comparing and quoting UTF-8 text.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::detail {

/// The byte-order mark.
inline constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

/// Without blanks at its ends, no-break and zero-width ones included.
std::string_view trim(std::string_view text);
/// Changes ASCII letters only.
std::string lower_case(std::string_view text);
bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices);

/// Without spaces, invisible characters and colour codes, and in one Unicode form: texts that print
/// alike have the same.
std::string appearance(std::string_view text);
/// The same for texts that differ in case too.
std::string caseless_appearance(std::string_view text);
/// For messages: where two texts part, as in "U+00A0 against U+0020".
std::string first_difference(std::string_view text, std::string_view other);

/// For messages: in quotes, on one line, and shortened.
std::string excerpt(std::string_view text);
/// For messages: the first few.
std::string list_some(const std::vector<std::string>& names);

}  // namespace tutti::detail
