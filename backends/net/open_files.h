#pragma once

#include <cstddef>
#include <string_view>

#include "core/base/internal.h"

namespace tutti::detail {

/// Makes room for `count` more descriptors, by raising the soft limit if it is close. Throws
/// "<who> needs N open files ..." if the hard limit is too low.
TUTTI_INTERNAL void make_room_for_files(std::size_t count, std::string_view who);

/// The same for descriptors that may never be needed: it goes as far as the hard limit allows.
void allow_more_files(std::size_t count);

}  // namespace tutti::detail
