#include "samplers/formats/column_names.h"

#include <string>

#include "samplers/formats/text.h"

namespace tutti::detail {
namespace {

bool is_between(char letter, char lowest, char highest) {
  return letter >= lowest && letter <= highest;
}

/// "PassengerId" and "passenger_ID" both give "passenger id".
std::string spaced_words(std::string_view name) {
  std::string words;
  char previous = ' ';
  for (char letter : name) {
    if (letter == '_' || letter == '-' || letter == '.' || letter == ':') letter = ' ';
    if (is_between(letter, 'A', 'Z') && is_between(previous, 'a', 'z')) words += ' ';
    if (letter != ' ' || previous != ' ') words += letter;
    previous = letter;
  }
  return lower_case(trim(words));
}

std::string without_digits(std::string_view name) {
  std::string rest(name);
  std::erase_if(rest, [](char letter) { return is_between(letter, '0', '9'); });
  return rest;
}

}  // namespace

LabelLikeness label_likeness(std::string_view name) {
  const std::string words = spaced_words(name);
  if (is_one_of(words, {"label", "labels", "class label"})) return LabelLikeness::Plain;
  const bool is_likely = words.ends_with(" label") ||
                         is_one_of(words, {"class", "classes", "class id", "class name", "label id",
                                           "target", "targets", "target class", "y", "category",
                                           "outcome", "species", "diagnosis", "digit"});
  return is_likely ? LabelLikeness::Likely : LabelLikeness::None;
}

bool is_id_name(std::string_view name) {
  const std::string words = spaced_words(name);
  // Without a break between the words, "userid" must be told from "humid".
  const bool is_joined =
      words.ends_with("id") &&
      is_one_of(words.substr(0, words.size() - 2),
                {"", "uu", "gu", "u", "row", "record", "sample", "case", "item", "user", "customer",
                 "passenger", "patient", "subject", "product", "order"});
  return is_joined || words.starts_with("id ") || words.ends_with(" id") ||
         is_one_of(words, {"index", "idx", "identifier", "#", "nr", "row no", "row num", "rownum",
                           "row number", "row index", "serial", "serial no", "serial number"});
}

bool are_in_series(std::string_view name, std::string_view other) {
  const std::string stem = without_digits(name);
  return name != other && stem != name && stem != other && stem == without_digits(other);
}

}  // namespace tutti::detail
