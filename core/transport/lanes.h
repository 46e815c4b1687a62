#pragma once

#include <tutti/backend.h>

namespace tutti::detail {

inline constexpr int kLanes = static_cast<int>(Lane::PointToPoint) + 1;

/// Where a peer's lane is in a table that has `kLanes` entries for each rank.
constexpr int stream_index(int peer, Lane lane) { return peer * kLanes + static_cast<int>(lane); }

}  // namespace tutti::detail
