// Float data of any width, on the CPU.
#pragma once

#include <tutti/view.h>

namespace tutti::detail {

/// Rounds to nearest even. Both views hold floats, and equally many.
void convert_floats(ConstView from, View to);

/// Integers are always finite.
bool all_finite(ConstView data);

}  // namespace tutti::detail
