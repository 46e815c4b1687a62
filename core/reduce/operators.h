// The operators that the standard library lacks, for the CPU and the GPU.
#pragma once

#include <cmath>
#include <type_traits>

#include "core/base/host_device.h"

namespace tutti::detail {

// NaN wins from either side: a comparison with it is false, which picks `right`.
struct Min {
  template <class T>
  TUTTI_HOST_DEVICE T operator()(T left, T right) const {
    const T least = left < right ? left : right;
    if constexpr (std::is_floating_point_v<T>) return std::isnan(left) ? left : least;
    return least;
  }
};

struct Max {
  template <class T>
  TUTTI_HOST_DEVICE T operator()(T left, T right) const {
    const T most = left > right ? left : right;
    if constexpr (std::is_floating_point_v<T>) return std::isnan(left) ? left : most;
    return most;
  }
};

}  // namespace tutti::detail
