#include "samplers/formats/labels.h"

#include <algorithm>
#include <cmath>

#include "core/base/fail.h"
#include "samplers/formats/numbers.h"
#include "samplers/formats/text.h"

namespace tutti::detail {
namespace {

constexpr std::size_t kMostClasses = 65536;
/// Labels below this are class numbers even if most numbers are unused.
constexpr double kSmallNumbers = 1024;
constexpr std::string_view kChooseColumn = "If these are not the labels, set the label option.";

/// Shows a label that is misspelt, and so has become a class of its own.
std::string name_classes(const std::vector<std::string>& classes) {
  return fmt::format("The classes, numbered from 0, are {}.", list_some(classes));
}

bool names_a_total(const std::string& name) {
  return is_one_of(lower_case(name), {"total", "totals", "grand total", "sum", "average", "mean"});
}

}  // namespace

void Labels::add(std::string_view text, const Locate& locate) {
  auto known = by_text_.find(text);
  if (known == by_text_.end()) {
    if (is_missing(text)) {
      fail(ErrorKind::BadData, "{}: the label is {}. Fill it in, or remove the row.", locate(),
           text.empty() ? "empty" : excerpt(text) + ", which marks a missing value");
    }
    const std::optional<double> number = parse_either_way(text);
    const std::uint32_t code =
        number ? code_of(*number, locate) : insert({std::string(text), {}, locate()});
    known = by_text_.emplace(text, code).first;
  }
  count(known->second);
}

void Labels::add(double number, const Locate& locate) { count(code_of(number, locate)); }

std::uint32_t Labels::code_of(double number, const Locate& locate) {
  // From 2^53 on, a double no longer tells neighbouring integers apart.
  if (!(std::abs(number) < 0x1p53)) {
    fail(ErrorKind::BadData, "{}: the label {} is no class. {}", locate(), number, kChooseColumn);
  }
  number += 0.0;  // Turns -0 into 0.
  const auto known = by_number_.find(number);
  if (known != by_number_.end()) return known->second;
  return by_number_[number] = insert({fmt::format("{}", number), number, locate()});
}

std::uint32_t Labels::insert(Value value) {
  if (values_.size() == kMostClasses) {
    fail(ErrorKind::BadData, "{}: there are more than {} different labels. {}", value.first_place,
         kMostClasses, kChooseColumn);
  }
  values_.push_back(std::move(value));
  return static_cast<std::uint32_t>(values_.size() - 1);
}

void Labels::count(std::uint32_t code) {
  ++values_[code].rows;
  codes_.push_back(code);
}

void Labels::check_names(Notes& notes) const {
  std::size_t named_rows = 0;
  for (const Value& value : values_) named_rows += value.number ? 0 : value.rows;
  const bool names_are_strays = (named_rows == 1 && rows() > 2) || named_rows * 20 < rows();

  std::map<std::string, const Value*> spellings;
  Notes doubts;
  for (const Value& value : values_) {
    if (value.number) continue;
    const std::string subject =
        fmt::format("{}: the label {}", value.first_place, excerpt(value.name));
    if (names_are_strays) {
      fail(ErrorKind::BadData,
           "{} is not a number, as the other labels are. Correct it; or, if this is a header, name "
           "the column with the label option.",
           subject);
    }
    if (value.rows == 1 && names_a_total(value.name)) {
      fail(ErrorKind::BadData, "{} marks a summary, not a sample. Remove the row.", subject);
    }
    const auto [other, is_new] = spellings.emplace(lower_case(value.name), &value);
    if (!is_new) {
      doubts.push_back(fmt::format("{} is another class than {}, though only their case differs.",
                                   subject, excerpt(other->second->name)));
    } else if (value.rows == 1) {
      doubts.push_back(subject + " occurs only once.");
    }
  }
  constexpr std::size_t kMostDoubts = 3;
  notes.insert(notes.end(), doubts.begin(), doubts.begin() + std::min(doubts.size(), kMostDoubts));
}

std::vector<std::string> Labels::find_classes(Notes& notes) const {
  std::vector<std::string> classes;
  if (by_number_.size() < values_.size()) {
    check_names(notes);
    for (const Value& value : values_) classes.push_back(value.name);
    std::ranges::sort(classes);
    notes.push_back(name_classes(classes));
    return classes;
  }
  for (const Value& value : values_) {
    if (*value.number == std::floor(*value.number)) continue;
    fail(ErrorKind::BadData, "{}: the label {} is neither a whole number nor a name. {}",
         value.first_place, value.name, kChooseColumn);
  }
  const double lowest = by_number_.begin()->first;
  const double highest = by_number_.rbegin()->first;
  if (lowest >= 0 && highest < std::max(kSmallNumbers, 2.0 * values_.size())) {
    for (int number = 0; number <= highest; ++number) classes.push_back(std::to_string(number));
  } else {
    for (const auto& [number, code] : by_number_) classes.push_back(values_[code].name);
    notes.push_back(name_classes(classes));
  }
  return classes;
}

std::vector<std::uint32_t> Labels::number(const std::vector<std::string>& classes) const {
  std::map<std::string_view, std::uint32_t> numbers;
  for (std::uint32_t number = 0; number < classes.size(); ++number)
    numbers[classes[number]] = number;
  std::vector<std::uint32_t> class_of_code;
  for (const Value& value : values_) {
    const auto found = numbers.find(value.name);
    if (found == numbers.end()) {
      fail(ErrorKind::BadData,
           "{}: the label {} is not among the training set's classes, which are {}. Correct it, or "
           "remove its rows.",
           value.first_place, excerpt(value.name), list_some(classes));
    }
    class_of_code.push_back(found->second);
  }
  std::vector<std::uint32_t> result = codes_;
  for (std::uint32_t& code : result) code = class_of_code[code];
  return result;
}

}  // namespace tutti::detail
