// Naming ranks in errors, and saying which of them differ.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/base/internal.h"

namespace tutti::detail {

/// "rank 1", or "ranks 0, 2-3". `ranks` must ascend.
TUTTI_INTERNAL std::string name_ranks(std::span<const int> ranks);

/// 0, 1, ..., size - 1.
TUTTI_INTERNAL std::vector<int> all_ranks(int size);

/// Who is at fault if no value is commoner than all others.
enum class Tie {
  /// For calls and settings, where no rank is more likely to be right.
  BlameAll,
  /// For models and other state, whose reference is rank 0: the earliest of those values stands.
  TrustFirst,
};

// In these two, `values[i]` is that of rank `members[i]`.

/// The ranks whose value is not the commonest, ascending. None if all agree.
std::vector<int> minority(const std::vector<std::string>& values, const std::vector<int>& members,
                          Tie tie);
/// An indented line for each distinct value, with the ranks that have it.
std::string list_by_rank(const std::vector<std::string>& values, const std::vector<int>& members);

}  // namespace tutti::detail
