// The kernels of batch normalisation, over contiguous float32 [batch, channels, length]. A line is
// one channel of one sample.
#pragma once

#include <cstdint>

#include "nn/kernels/common/dense.h"

namespace tutti::nn::detail {

/// With d = `x` - `centres`[channel], `sums` [batch, 2, channels] gets the sums of w and of w * d
/// over each of `count` lines. w is `weights`, or d itself where that is null.
struct ChannelSums {
  std::int64_t count = 0;
  std::int64_t channels = 1;
  std::int64_t length = 1;
  float* sums = nullptr;
  const float* x = nullptr;
  const float* centres = nullptr;
  const float* weights = nullptr;

  /// As two calls of `reduce_terms`, but in one pass.
  template <bool kIsWeighted>
  TUTTI_HOST_DEVICE void sum_line(std::int64_t sample, std::int64_t channel) const {
    constexpr int kLanes = 16;
    const std::int64_t first = (sample * channels + channel) * length;
    const float centre = centres[channel];
    const auto add = [&](std::int64_t at, float& of_weights, float& of_products) {
      const float centred = x[first + at] - centre;
      const float weight = kIsWeighted ? weights[first + at] : centred;
      of_weights += weight;
      of_products += weight * centred;
    };
    float weight_sum = 0;
    float product_sum = 0;
    std::int64_t at = 0;
    if (length >= kLanes) {
      float weight_lanes[kLanes] = {};
      float product_lanes[kLanes] = {};
      for (; at + kLanes <= length; at += kLanes) {
        TUTTI_SIMD
        for (int l = 0; l < kLanes; ++l) add(at + l, weight_lanes[l], product_lanes[l]);
      }
      for (int l = 0; l < kLanes; ++l) {
        weight_sum += weight_lanes[l];
        product_sum += product_lanes[l];
      }
    }
    for (; at < length; ++at) add(at, weight_sum, product_sum);
    sums[2 * sample * channels + channel] = weight_sum;
    sums[(2 * sample + 1) * channels + channel] = product_sum;
  }
  TUTTI_HOST_DEVICE void operator()(std::int64_t line) const {
    if (weights != nullptr) return sum_line<true>(line / channels, line % channels);
    sum_line<false>(line / channels, line % channels);
  }
};

/// out = (`x` - centre) * scale + shift, plus `other` * its scale unless that is null, for `count`
/// elements. The factors are by channel.
struct ChannelAffine {
  std::int64_t count = 0;
  std::int64_t channels = 1;
  std::int64_t length = 1;
  float* out = nullptr;
  const float* x = nullptr;
  const float* centres = nullptr;
  const float* scales = nullptr;
  const float* shifts = nullptr;
  const float* other = nullptr;
  const float* other_scales = nullptr;

  template <bool kHasOther>
  TUTTI_HOST_DEVICE void transform(std::int64_t i, std::int64_t channel) const {
    const float value = (x[i] - centres[channel]) * scales[channel] + shifts[channel];
    out[i] = kHasOther ? value + other[i] * other_scales[channel] : value;
  }
  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    if (other != nullptr) return transform<true>(i, i / length % channels);
    transform<false>(i, i / length % channels);
  }
};

}  // namespace tutti::nn::detail
