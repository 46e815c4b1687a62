// What a column's name says of its meaning.
#pragma once

#include <string_view>

namespace tutti::detail {

enum class LabelLikeness {
  None,
  Likely,  ///< Such as "class" or "target", which may also be a feature.
  Plain,   ///< "label" itself.
};

LabelLikeness label_likeness(std::string_view name);
/// Such as "id", "PassengerId" or "row_number".
bool is_id_name(std::string_view name);
/// Whether both are one name but for a number, as "pixel1" and "pixel2" are.
bool are_in_series(std::string_view name, std::string_view other);

}  // namespace tutti::detail
