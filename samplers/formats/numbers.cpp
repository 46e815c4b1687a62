#include "samplers/formats/numbers.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "samplers/formats/text.h"

namespace tutti::detail {
namespace {

template <class Number>
std::optional<Number> parse_plain(std::string_view text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return value;
}

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view take_digits(std::string_view& text) {
  std::size_t count = 0;
  while (count < text.size() && text[count] >= '0' && text[count] <= '9') ++count;
  const std::string_view digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

bool skip_group_mark(std::string_view& text, char mark) {
  return !text.empty() && text.front() != mark &&
         (skip(text, mark == '.' ? "," : ".") || skip(text, " ") || skip(text, "'") ||
          skip(text, "\u00A0") || skip(text, "\u202F") || skip(text, "\u2019"));
}

}  // namespace

std::optional<double> parse_number(std::string_view text, char mark) {
  if (mark == '.') {
    if (const auto value = parse_plain<double>(text)) return value;
  }
  std::string plain;
  if (skip(text, "-") || skip(text, "\u2212")) {
    plain += '-';
  } else {
    skip(text, "+");
  }
  const std::string_view first_group = take_digits(text);
  plain += first_group;
  if (!first_group.empty() && first_group.size() <= 3 && first_group.front() != '0') {
    while (skip_group_mark(text, mark)) {
      const std::string_view group = take_digits(text);
      if (group.size() != 3) return {};
      plain += group;
    }
  }
  if (text.starts_with(mark)) {
    text.remove_prefix(1);
    const std::string_view fraction = take_digits(text);
    // "1," is a cell with its separator, where "1." is a number.
    if (fraction.empty() && mark == ',') return {};
    plain.append(".").append(fraction);
  }
  if (!text.empty() && text.front() != 'e' && text.front() != 'E') return {};
  return parse_plain<double>(plain.append(text));
}

std::optional<double> parse_either_way(std::string_view text) {
  const std::optional<double> value = parse_number(text, '.');
  return value ? value : parse_number(text, ',');
}

std::optional<double> parse_feature(std::string_view text, char mark) {
  if (const auto value = parse_number(text, mark)) return value;
  if (is_one_of(text, {"true", "True", "TRUE"})) return 1;
  if (is_one_of(text, {"false", "False", "FALSE"})) return 0;
  return {};
}

bool is_missing(std::string_view text) {
  return is_one_of(text, {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null",
                          "\\N", "#VALUE!", "#DIV/0!", "#REF!"});
}

std::optional<long> parse_integer(std::string_view text) { return parse_plain<long>(text); }

}  // namespace tutti::detail
