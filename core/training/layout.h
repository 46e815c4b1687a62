// How tensors lie side by side in a bucket.
#pragma once

#include <cstddef>

#include "core/base/arithmetic.h"

namespace tutti::detail {

/// Each tensor, and each rank's shard, starts at a multiple of this many elements. Norms sum blocks
/// of this size, which a shard therefore never splits.
inline constexpr std::size_t kBlock = 256;

/// Makes room for `count` elements at the end of a bucket of `size`, and returns their offset.
constexpr std::size_t append_tensor(std::size_t& size, std::size_t count) {
  const std::size_t offset = round_up(size, kBlock);
  size = offset + count;
  return offset;
}

constexpr std::size_t padded_size(std::size_t size, int ranks) {
  return round_up(size, kBlock * ranks);
}

}  // namespace tutti::detail
