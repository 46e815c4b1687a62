// Batch normalisation's kernels, as vector loops along the lines or, if those have one element,
// along the channels.
#include <algorithm>

#include "nn/kernels/common/windows.h"
#include "nn/kernels/cpu/loops.h"

namespace tutti::nn::detail {
namespace {

/// Calls `use(kernel, sample, channels)` on intervals of channels that cover `lines` lines.
template <class Kernel, class Use>
void for_channel_intervals(const Kernel& kernel, std::int64_t lines, const Use& use) {
  const auto loop = [&](const Kernel& local, std::int64_t begin, std::int64_t end) {
    for (std::int64_t sample = begin / local.channels; sample * local.channels < end; ++sample) {
      const std::int64_t first = sample * local.channels;
      use(local, sample, Interval{begin - first, end - first}.below(local.channels));
    }
  };
  for_each_range(kernel, lines, grain_for(kernel.length), loop);
}

template <bool kIsWeighted>
void sum_channel_lines(const ChannelSums& all) {
  const auto sum = [](const ChannelSums& kernel, std::int64_t sample, Interval channels) {
    if (kernel.length == 1) {
      ChannelSums single = kernel;
      single.length = 1;  // As a constant, which removes the loops along the line.
#pragma omp simd
      for (std::int64_t c = channels.begin; c < channels.end; ++c) {
        single.sum_line<kIsWeighted>(sample, c);
      }
      return;
    }
    for (std::int64_t c = channels.begin; c < channels.end; ++c) {
      kernel.sum_line<kIsWeighted>(sample, c);
    }
  };
  for_channel_intervals(all, all.count, sum);
}

template <bool kHasOther>
void transform_channel_lines(const ChannelAffine& all) {
  const auto transform = [](const ChannelAffine& kernel, std::int64_t sample, Interval channels) {
    const std::int64_t first = sample * kernel.channels;
    if (kernel.length == 1) {
#pragma omp simd
      for (std::int64_t c = channels.begin; c < channels.end; ++c) {
        kernel.transform<kHasOther>(first + c, c);
      }
      return;
    }
    for (std::int64_t c = channels.begin; c < channels.end; ++c) {
      const std::int64_t line = (first + c) * kernel.length;
#pragma omp simd
      for (std::int64_t at = 0; at < kernel.length; ++at) kernel.transform<kHasOther>(line + at, c);
    }
  };
  for_channel_intervals(all, all.count / std::max<std::int64_t>(all.length, 1), transform);
}

}  // namespace

void run_on_cpu(const ChannelSums& kernel) {
  if (kernel.weights != nullptr) return sum_channel_lines<true>(kernel);
  sum_channel_lines<false>(kernel);
}

void run_on_cpu(const ChannelAffine& kernel) {
  if (kernel.other != nullptr) return transform_channel_lines<true>(kernel);
  transform_channel_lines<false>(kernel);
}

}  // namespace tutti::nn::detail
