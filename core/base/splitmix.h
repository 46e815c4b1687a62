// SplitMix64. Dropout draws and the order of samples rest on these very bits.
#pragma once

#include <cstdint>

#include "core/base/host_device.h"

namespace tutti::detail {

/// What the generator adds to its state for each output.
inline constexpr std::uint64_t kSplitMixStep = 0x9E3779B97F4A7C15U;

/// The output function: a bijection that scatters neighbouring values.
TUTTI_HOST_DEVICE std::uint64_t splitmix(std::uint64_t state) {
  state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9U;
  state = (state ^ (state >> 27)) * 0x94D049BB133111EBU;
  return state ^ (state >> 31);
}

}  // namespace tutti::detail
