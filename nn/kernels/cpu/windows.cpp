// Sliding windows, plane by plane. A GPU's thread gathers all that one element needs; here it is
// faster to run along the rows and scatter. Each element's sum keeps the GPU's order.
#include <algorithm>
#include <vector>

#include "nn/kernels/cpu/loops.h"

namespace tutti::nn::detail {
namespace {

/// Calls `use(kernel, plane)` for each plane of a kernel that has `items` for each.
template <class Kernel, class Use>
void for_each_plane(const Kernel& kernel, std::int64_t items, const Use& use) {
  const std::int64_t work = kernel.window.taps() * kernel.window.outputs();
  const auto loop = [&](const Kernel& local, std::int64_t begin, std::int64_t end) {
    for (std::int64_t plane = begin; plane < end; ++plane) use(local, plane);
  };
  for_each_range(kernel, kernel.count / items, grain_for(work), loop);
}

/// Calls `use(index, pixel)` for each output of a plane, in order.
template <class Use>
void for_each_output(const Window& window, std::int64_t plane, const Use& use) {
  std::int64_t index = plane * window.outputs();
  for (std::int64_t y = 0; y < window.down.outputs; ++y) {
    for (std::int64_t x = 0; x < window.across.outputs; ++x) use(index++, Pixel{plane, y, x});
  }
}

template <int kBlock, class Step>
void step_in_blocks(std::int64_t count, const Step& step) {
  const auto block = [&](std::int64_t first) {
#pragma omp simd simdlen(kBlock)
    for (int lane = 0; lane < kBlock; ++lane) step(first + lane);
  };
  for (std::int64_t first = 0; first + kBlock < count; first += kBlock) block(first);
  block(count - kBlock);
}

/// Calls `step` for each index below `count`, and twice for some. Rows are short, so a last vector
/// that overlaps the one before is much faster than a scalar tail.
template <class Step>
void step_with_overlap(std::int64_t count, const Step& step) {
  if (count >= 8) return step_in_blocks<8>(count, step);
  if (count >= 4) return step_in_blocks<4>(count, step);
  for (std::int64_t at = 0; at < count; ++at) step(at);
}

/// What one tap reads: `runs` runs of `length` adjacent outputs, a row apart. The inputs of a run
/// are the window's stride apart.
struct TapRuns {
  std::int64_t first_output = 0;
  std::int64_t first_input = 0;
  std::int64_t runs = 0;
  std::int64_t length = 0;
  /// The outputs for which the tap lies in the padding. A run may cross some.
  std::vector<std::int64_t> padded = {};
};

TapRuns runs_of_tap(const Window& window, std::int64_t tap_y, std::int64_t tap_x) {
  const auto& [down, across] = window;
  const Interval rows = down.outputs_with(tap_y);
  const Interval columns = across.outputs_with(tap_x);
  const std::int64_t width = across.outputs;
  TapRuns tap;
  for (std::int64_t y = 0; y < down.outputs; ++y) {
    const bool is_read = y >= rows.begin && y < rows.end && columns.begin < columns.end;
    const Interval read = is_read ? columns : Interval{};
    for (std::int64_t x = 0; x < read.begin; ++x) tap.padded.push_back(y * width + x);
    for (std::int64_t x = read.end; x < width; ++x) tap.padded.push_back(y * width + x);
  }
  if (std::ssize(tap.padded) == window.outputs()) return tap;
  tap.first_output = rows.begin * width + columns.begin;
  tap.first_input =
      down.input(rows.begin, tap_y) * across.inputs + across.input(columns.begin, tap_x);
  tap.runs = rows.end - rows.begin;
  tap.length = columns.end - columns.begin;
  if (down.stride == 1 && across.stride == 1 && width == across.inputs) {
    // The outputs are the inputs, shifted, so the rows join into one long run.
    tap.length += (tap.runs - 1) * width;
    tap.runs = 1;
  }
  return tap;
}

std::vector<TapRuns> runs_of_taps(const Window& window) {
  std::vector<TapRuns> taps;
  taps.reserve(window.taps());
  for (std::int64_t y = 0; y < window.down.taps; ++y) {
    for (std::int64_t x = 0; x < window.across.taps; ++x) taps.push_back(runs_of_tap(window, y, x));
  }
  return taps;
}

/// Calls `use(outputs, inputs, stride)` with the start of each run. A stride of 1 is a constant.
template <class Output, class Input, class Use>
void for_each_run(const Window& window, const TapRuns& tap, Output* line, Input* plane,
                  const Use& use) {
  for (std::int64_t run = 0; run < tap.runs; ++run) {
    Output* outputs = line + tap.first_output + run * window.across.outputs;
    Input* inputs = plane + tap.first_input + run * window.down.stride * window.across.inputs;
    if (window.across.stride == 1) {
      use(outputs, inputs, 1);
    } else {
      use(outputs, inputs, window.across.stride);
    }
  }
}

bool halves(const WindowAxis& axis) {
  return axis.taps == 2 && axis.stride == 2 && axis.padding == 0;
}

/// The usual window, 2 by 2 with a stride of 2, as a vector loop.
void max_pool_by_halving(const MaxPool& kernel, std::int64_t plane) {
  const Window& window = kernel.window;
  const auto width = static_cast<std::int32_t>(window.across.inputs);
  for (std::int64_t y = 0; y < window.down.outputs; ++y) {
    const auto corner = static_cast<std::int32_t>(2 * y * width);
    const float* upper = kernel.in + plane * window.inputs() + corner;
    const float* lower = upper + width;
    const std::int64_t first = plane * window.outputs() + y * window.across.outputs;
    float* out = kernel.out + first;
    std::int32_t* sources = kernel.sources + first;
    step_with_overlap(window.across.outputs, [=](std::int64_t x) {
      float largest = upper[2 * x];
      std::int32_t offset = 0;
      const auto weigh = [&](float value, std::int32_t at) {
        const bool is_new = displaces(value, largest);
        largest = is_new ? value : largest;
        offset = is_new ? at : offset;
      };
      weigh(upper[2 * x + 1], 1);
      weigh(lower[2 * x], width);
      weigh(lower[2 * x + 1], width + 1);
      out[x] = largest;
      sources[x] = corner + 2 * static_cast<std::int32_t>(x) + offset;
    });
  }
}

template <class Pool>
void pool_each_output(const Pool& kernel, std::int64_t plane) {
  for_each_output(kernel.window, plane,
                  [&](std::int64_t i, Pixel pixel) { kernel.pool(i, pixel); });
}

}  // namespace

void run_on_cpu(const Unfold& all) {
  const std::vector<TapRuns> taps = runs_of_taps(all.window);
  const std::int64_t items = all.window.taps() * all.window.outputs();
  for_each_plane(all, items, [&](const Unfold& kernel, std::int64_t plane) {
    float* line = kernel.columns + plane * items;
    for (const TapRuns& tap : taps) {
      for_each_run(kernel.window, tap, line, kernel.planes + plane * kernel.window.inputs(),
                   [length = tap.length](float* to, const float* from, std::int64_t stride) {
                     step_with_overlap(length, [=](std::int64_t i) { to[i] = from[i * stride]; });
                   });
      for (const std::int64_t at : tap.padded) line[at] = 0;
      line += kernel.window.outputs();
    }
  });
}

void run_on_cpu(const Fold& all) {
  const std::vector<TapRuns> taps = runs_of_taps(all.window);
  for_each_plane(all, all.window.inputs(), [&](const Fold& kernel, std::int64_t plane) {
    const Window& window = kernel.window;
    float* lines = kernel.columns + plane * window.taps() * window.outputs();
    // A run may cross these, and adding -0 changes nothing. All come first, since a vector load
    // would have to wait for a store just made.
    for (std::int64_t t = 0; t < window.taps(); ++t) {
      for (const std::int64_t at : taps[t].padded) lines[t * window.outputs() + at] = -0.0F;
    }
    for (const TapRuns& tap : taps) {
      for_each_run(window, tap, lines, kernel.planes + plane * window.inputs(),
                   [length = tap.length](const float* from, float* to, std::int64_t stride) {
#pragma omp simd
                     for (std::int64_t i = 0; i < length; ++i) to[i * stride] += from[i];
                   });
      lines += window.outputs();
    }
  });
}

void run_on_cpu(const MaxPool& all) {
  const bool is_halving = halves(all.window.down) && halves(all.window.across);
  for_each_plane(all, all.window.outputs(), [=](const MaxPool& kernel, std::int64_t plane) {
    if (is_halving) return max_pool_by_halving(kernel, plane);
    pool_each_output(kernel, plane);
  });
}

void run_on_cpu(const MaxPoolGrad& all) {
  for_each_plane(all, all.window.inputs(), [](const MaxPoolGrad& kernel, std::int64_t plane) {
    const Window& window = kernel.window;
    float* sums = kernel.out + plane * window.inputs();
    std::fill_n(sums, window.inputs(), 0.0F);
    for (std::int64_t i = plane * window.outputs(); i < (plane + 1) * window.outputs(); ++i) {
      sums[kernel.sources[i]] += kernel.gradient[i];
    }
  });
}

void run_on_cpu(const AvgPool& all) {
  for_each_plane(all, all.window.outputs(), [](const AvgPool& kernel, std::int64_t plane) {
    pool_each_output(kernel, plane);
  });
}

void run_on_cpu(const AvgPoolGrad& all) {
  for_each_plane(all, all.window.inputs(), [](const AvgPoolGrad& kernel, std::int64_t plane) {
    const Window& window = kernel.window;
    float* sums = kernel.out + plane * window.inputs();
    std::fill_n(sums, window.inputs(), 0.0F);
    for_each_output(window, plane, [&](std::int64_t i, Pixel pixel) {
      const float share = kernel.share(i);
      window.for_inputs_under(pixel, [=](std::int64_t at) { sums[at] += share; });
    });
  });
}

}  // namespace tutti::nn::detail
