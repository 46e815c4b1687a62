// Making a difference between the ranks' values the error of all.
//
// The `require_` functions are collective. Unless all ranks pass equal lists, all throw a
// `Mismatch` that begins "ranks disagree on <subject>" and ends with `remedy`. They differ in what
// it shows.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <tutti/comm.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// Collective. Only tells whether the lists are equal, which costs 16 bytes however long they are.
TUTTI_INTERNAL bool is_same_on_all(const Communicator& group, const std::vector<std::string>& list,
                                   const CallOptions& options);

/// For lists that are read by position. Shows each rank's version of the first line that differs.
TUTTI_INTERNAL void require_same_lines(const Communicator& group,
                                       const std::vector<std::string>& lines,
                                       std::string_view subject, std::string_view remedy,
                                       const CallOptions& options);

/// For lists of names. Shows the items that only some ranks have.
void require_same_items(const Communicator& group, const std::vector<std::string>& items,
                        std::string_view subject, std::string_view remedy,
                        const CallOptions& options);

}  // namespace tutti::detail
