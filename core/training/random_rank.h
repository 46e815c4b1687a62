#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "core/base/internal.h"

namespace tutti::detail {

/// Makes `rank_random` draw from the stream of this rank. A virtual rank, while set, comes first.
TUTTI_INTERNAL void set_random_rank(int rank);
TUTTI_INTERNAL void set_virtual_random_rank(std::optional<int> rank);

/// Until a rank is chosen as above, `noise_random` draws as this one, and `rank_random` as rank 0.
TUTTI_INTERNAL void set_noise_rank(int rank);
/// As `rank_random`, but it differs between a job's ranks from the start.
TUTTI_INTERNAL std::uint64_t noise_random();

/// Gives a function that takes all streams back to where they are now.
TUTTI_INTERNAL std::function<void()> bookmark_random();

/// How many numbers `fill_normal` takes from its generator for `count` values.
TUTTI_INTERNAL std::uint64_t normal_draws(std::uint64_t count);

}  // namespace tutti::detail
