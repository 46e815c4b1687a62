#pragma once

#include <cstdint>
#include <optional>

#include "core/base/internal.h"

namespace tutti::detail {

/// Makes `rank_random` draw from the stream of this rank. A virtual rank, while set, comes first.
TUTTI_INTERNAL void set_random_rank(int rank);
TUTTI_INTERNAL void set_virtual_random_rank(std::optional<int> rank);

/// How many numbers `fill_normal` takes from its generator for `count` values.
TUTTI_INTERNAL std::uint64_t normal_draws(std::uint64_t count);

}  // namespace tutti::detail
