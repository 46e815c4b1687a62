// From the labels in a file to class numbers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "samplers/formats/numbers.h"

namespace tutti::detail {

/// Sentences for `DataSplits::notes`.
using Notes = std::vector<std::string>;

/// One label for each row of a file, with each distinct one kept once.
class Labels {
 public:
  /// Says where a row's label is, as in "a.csv, line 3, column 5". Called only for new labels.
  using Locate = std::function<std::string()>;
  using Parse = std::function<std::optional<double>(std::string_view)>;

  /// Text that is a number counts as that number, so "1" and "1.0" are one class.
  void add(std::string_view text, const Locate& locate, const Parse& parse = parse_either_way);
  void add(double number, const Locate& locate);

  std::size_t rows() const { return codes_.size(); }
  bool contains(std::string_view text) const { return by_text_.contains(text); }

  /// The names of the classes, by number. Refuses labels that are unlikely to be meant as classes.
  std::vector<std::string> find_classes(Notes& notes) const;
  /// Refuses labels that are scattered numbers, of which nearly each row has its own.
  void refuse_a_quantity() const;
  /// Each row's class. Refuses a label that is none of `classes`.
  std::vector<std::uint32_t> number(const std::vector<std::string>& classes) const;

 private:
  struct Value {
    std::string name;
    std::optional<double> number;
    std::string first_place;
    std::size_t rows = 0;
  };

  std::uint32_t code_of(double number, const Locate& locate);
  std::uint32_t insert(Value value);
  void count(std::uint32_t code);
  void check_names(Notes& notes) const;
  void note_lookalikes(Notes& notes) const;
  bool has_only_numbers() const { return by_number_.size() == values_.size(); }
  /// How many whole numbers lie from the lowest label to the highest.
  double span() const { return by_number_.rbegin()->first - by_number_.begin()->first + 1; }
  bool could_be_a_quantity() const;
  std::string describe_quantity() const;

  std::vector<Value> values_;
  /// Indices into `values_`.
  std::vector<std::uint32_t> codes_;
  std::map<std::string, std::uint32_t, std::less<>> by_text_;
  std::map<double, std::uint32_t> by_number_;
};

}  // namespace tutti::detail
