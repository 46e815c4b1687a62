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
constexpr std::string_view kOnlyClasses =
    "read_data and train_mlp only classify, so sort a quantity into a few ranges first.";
constexpr std::size_t kMostDoubts = 3;

/// Shows a label that is misspelt, and so has become a class of its own.
std::string name_classes(const std::vector<std::string>& classes) {
  return fmt::format("The classes, numbered from 0, are {}.", list_some(classes));
}

bool names_a_total(const std::string& name) {
  return is_one_of(lower_case(name), {"total", "totals", "grand total", "sum", "average", "mean"});
}

std::string explain_lookalike(const std::string& name, const std::string& other) {
  return fmt::format("they differ only in spaces, invisible characters or Unicode form ({})",
                     first_difference(name, other));
}

}  // namespace

void Labels::add(std::string_view text, const Locate& locate, const Parse& parse) {
  auto known = by_text_.find(text);
  if (known == by_text_.end()) {
    if (is_missing(text)) {
      fail(ErrorKind::BadData, "{}: the label is {}. Fill it in, or remove the row.", locate(),
           text.empty() ? "empty" : excerpt(text) + ", which marks a missing value");
    }
    const std::optional<double> number = parse(text);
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
    fail(ErrorKind::BadData, "{}: there are more than {} different labels. {} {}",
         value.first_place, kMostClasses, kOnlyClasses, kChooseColumn);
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
  }

  const std::size_t earlier_notes = notes.size();
  note_lookalikes(notes);
  for (const Value& value : values_) {
    if (value.number || value.rows > 1 || notes.size() >= earlier_notes + kMostDoubts) continue;
    const auto is_noted = [&](const std::string& note) {
      return note.starts_with(value.first_place + ':');
    };
    if (std::any_of(notes.begin() + earlier_notes, notes.end(), is_noted)) continue;
    notes.push_back(
        fmt::format("{}: the label {} occurs only once.", value.first_place, excerpt(value.name)));
  }
}

void Labels::note_lookalikes(Notes& notes) const {
  std::map<std::string, const Value*> appearances;
  std::map<std::string, const Value*> spellings;
  Notes unseen;
  Notes cases;
  for (const Value& value : values_) {
    const auto doubt = [&](const Value& other, const std::string& reason) {
      return fmt::format("{}: the label {} is another class than {}, though {}.", value.first_place,
                         excerpt(value.name), excerpt(other.name), reason);
    };
    const Value& twin = *appearances.emplace(appearance(value.name), &value).first->second;
    const Value& kin = *spellings.emplace(caseless_appearance(value.name), &value).first->second;
    if (&twin != &value) {
      unseen.push_back(doubt(twin, explain_lookalike(value.name, twin.name)));
    } else if (&kin != &value) {
      cases.push_back(doubt(kin, "only their case differs"));
    }
  }
  // What the eye cannot find in the list of classes comes first.
  unseen.insert(unseen.end(), cases.begin(), cases.end());
  notes.insert(notes.end(), unseen.begin(), unseen.begin() + std::min(unseen.size(), kMostDoubts));
  if (unseen.size() > kMostDoubts) {
    notes.push_back(fmt::format("{} more labels look like another.", unseen.size() - kMostDoubts));
  }
}

bool Labels::could_be_a_quantity() const {
  const std::size_t count = values_.size();
  const std::size_t singles = std::ranges::count(values_, std::size_t{1}, &Value::rows);
  // Such as "$1,500" or "12 kg".
  if (!has_only_numbers()) return count >= 20 && singles * 10 >= rows() * 9;
  const double lowest = by_number_.begin()->first;
  const bool are_class_numbers = span() == count && (lowest == 0 || lowest == 1);
  if (are_class_numbers) return count >= 10 && singles == count;
  return count >= 30 || (count >= (span() > 2.0 * count ? 4U : 10U) && singles * 3 >= count);
}

std::string Labels::describe_quantity() const {
  return fmt::format(
      "{}: these labels look like a quantity{}, with {} different values in {} rows. {} {}",
      values_.front().first_place, has_only_numbers() ? "" : " or an id", values_.size(), rows(),
      kOnlyClasses, kChooseColumn);
}

void Labels::refuse_a_quantity() const {
  const std::size_t count = values_.size();
  if (!has_only_numbers() || rows() < 20 || count * 10 < rows() * 9 || span() <= 2.0 * count)
    return;
  fail(ErrorKind::BadData, "{} If they are classes, set it to this column.", describe_quantity());
}

std::vector<std::string> Labels::find_classes(Notes& notes) const {
  std::vector<std::string> classes;
  if (could_be_a_quantity()) notes.push_back(describe_quantity());
  if (!has_only_numbers()) {
    check_names(notes);
    for (const Value& value : values_) classes.push_back(value.name);
    std::ranges::sort(classes);
    notes.push_back(name_classes(classes));
    return classes;
  }
  for (const Value& value : values_) {
    if (*value.number == std::floor(*value.number)) continue;
    fail(ErrorKind::BadData,
         "{}: the label {} is neither a whole number nor a name, and looks like a quantity. {} {}",
         value.first_place, value.name, kOnlyClasses, kChooseColumn);
  }
  const double lowest = by_number_.begin()->first;
  const double highest = by_number_.rbegin()->first;
  if (lowest >= 0 && highest < std::max(kSmallNumbers, 2.0 * values_.size())) {
    for (int number = 0; number <= highest; ++number) classes.push_back(std::to_string(number));
    if (classes.size() > 10 * values_.size()) {
      notes.push_back(fmt::format("The labels count {} classes from 0, of which only {} occur.",
                                  classes.size(), values_.size()));
    }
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
      const auto twin = std::ranges::find(classes, appearance(value.name), appearance);
      if (twin != classes.end()) {
        fail(ErrorKind::BadData,
             "{}: the label {} is not the training set's class {}, though {}. Correct it.",
             value.first_place, excerpt(value.name), excerpt(*twin),
             explain_lookalike(value.name, *twin));
      }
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
