#pragma once

#include <cstddef>
#include <string_view>

#include "core/base/descriptor.h"
#include "core/base/internal.h"

namespace tutti::detail {

/// Makes room for `count` more descriptors, by raising the soft limit if it is close. Throws
/// "<who> needs N open files ..." if the hard limit is too low.
TUTTI_INTERNAL void make_room_for_files(std::size_t count, std::string_view who);

/// For sockets that nobody could count in advance: keeps the soft limit clear of one that was just
/// opened, as far as the hard limit allows.
void keep_room_above(const Descriptor& opened);

/// How many descriptors the hard limit allows.
std::size_t most_open_files();

}  // namespace tutti::detail
