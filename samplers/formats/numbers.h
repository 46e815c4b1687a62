// Numbers as people and spreadsheets write them.
#pragma once

#include <optional>
#include <string_view>

namespace tutti::detail {

/// `mark` is the decimal mark, '.' or ','. Digits may be grouped in threes by the other one, a
/// space or an apostrophe. The locale plays no part.
std::optional<double> parse_number(std::string_view text, char mark);
/// With a point if that works, and else with a comma.
std::optional<double> parse_either_way(std::string_view text);
/// As `parse_number`, and also true and false as 1 and 0.
std::optional<double> parse_feature(std::string_view text, char mark);

/// Empty, or a marker such as "NA" or "?".
bool is_missing(std::string_view text);

/// The whole of `text`, with an optional minus sign.
std::optional<long> parse_integer(std::string_view text);

}  // namespace tutti::detail
