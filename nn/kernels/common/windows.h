// Kernels that slide a window over contiguous float32 planes: the unfolding behind convolution,
// and pooling. A plane is one channel of one image, and a tap is one position within the window.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/base/host_device.h"
#include "nn/kernels/common/dense.h"

namespace tutti::nn::detail {

/// [begin, end), which is empty if `end` is not above `begin`.
struct Interval {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  TUTTI_HOST_DEVICE Interval below(std::int64_t limit) const {
    return {begin > 0 ? begin : 0, end < limit ? end : limit};
  }
};

/// How a window slides along one axis.
struct WindowAxis {
  std::int64_t inputs = 1;
  std::int64_t outputs = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  /// Before the first input. It may be negative for a band that starts further down.
  std::int64_t padding = 0;

  /// It may lie in the padding.
  TUTTI_HOST_DEVICE std::int64_t input(std::int64_t output, std::int64_t tap) const {
    return output * stride - padding + tap;
  }
  TUTTI_HOST_DEVICE bool has_input(std::int64_t at) const { return at >= 0 && at < inputs; }
  TUTTI_HOST_DEVICE Interval inputs_under(std::int64_t output) const {
    return Interval{input(output, 0), input(output, taps)}.below(inputs);
  }
  /// The outputs whose window covers an input.
  TUTTI_HOST_DEVICE Interval outputs_over(std::int64_t at) const {
    return Interval{first_from(at - taps + 1), first_from(at + 1)}.below(outputs);
  }
  /// The outputs for which `tap` does not lie in the padding.
  TUTTI_HOST_DEVICE Interval outputs_with(std::int64_t tap) const {
    return Interval{first_from(-tap), first_from(inputs - tap)}.below(outputs);
  }
  /// The first output whose window starts at input `at` or later.
  TUTTI_HOST_DEVICE std::int64_t first_from(std::int64_t at) const {
    return at + padding > 0 ? (at + padding + stride - 1) / stride : 0;
  }
};

struct Pixel {
  std::int64_t plane = 0;
  std::int64_t y = 0;
  std::int64_t x = 0;
};

struct Window {
  WindowAxis down = {};
  WindowAxis across = {};

  // For each plane.
  TUTTI_HOST_DEVICE std::int64_t inputs() const { return down.inputs * across.inputs; }
  TUTTI_HOST_DEVICE std::int64_t outputs() const { return down.outputs * across.outputs; }
  TUTTI_HOST_DEVICE std::int64_t taps() const { return down.taps * across.taps; }

  TUTTI_HOST_DEVICE Pixel input_pixel(std::int64_t i) const {
    return {i / inputs(), i % inputs() / across.inputs, i % across.inputs};
  }
  TUTTI_HOST_DEVICE Pixel output_pixel(std::int64_t i) const {
    return {i / outputs(), i % outputs() / across.outputs, i % across.outputs};
  }

  /// Calls `use` with the position in its plane of each input under an output, in rising order.
  template <class Use>
  TUTTI_HOST_DEVICE void for_inputs_under(Pixel output, const Use& use) const {
    for_each(down.inputs_under(output.y), across.inputs_under(output.x), across.inputs, use);
  }
  /// The same for each output whose window covers an input.
  template <class Use>
  TUTTI_HOST_DEVICE void for_outputs_over(Pixel input, const Use& use) const {
    for_each(down.outputs_over(input.y), across.outputs_over(input.x), across.outputs, use);
  }

 private:
  template <class Use>
  TUTTI_HOST_DEVICE static void for_each(Interval rows, Interval columns, std::int64_t width,
                                         const Use& use) {
    for (std::int64_t y = rows.begin; y < rows.end; ++y) {
      for (std::int64_t x = columns.begin; x < columns.end; ++x) use(y * width + x);
    }
  }
};

/// `columns` [planes, taps, outputs], of `count` elements, gets the input under each tap, or 0.
struct Unfold {
  std::int64_t count = 0;
  Window window = {};
  float* columns = nullptr;
  const float* planes = nullptr;

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const auto [line, y, x] = window.output_pixel(i);
    const std::int64_t tap = line % window.taps();
    const std::int64_t row = window.down.input(y, tap / window.across.taps);
    const std::int64_t column = window.across.input(x, tap % window.across.taps);
    const float* plane = planes + line / window.taps() * window.inputs();
    const bool is_inside = window.down.has_input(row) && window.across.has_input(column);
    columns[i] = is_inside ? plane[row * window.across.inputs + column] : 0.0F;
  }
};

/// The transpose of `Unfold`: adds to each of the `count` elements of `planes` those of `columns`
/// that stand for it, by rising tap. Those that stand for padding may be overwritten.
struct Fold {
  std::int64_t count = 0;
  Window window = {};
  float* planes = nullptr;
  float* columns = nullptr;

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const Pixel input = window.input_pixel(i);
    const Interval rows = window.down.outputs_over(input.y);
    const Interval places = window.across.outputs_over(input.x);
    const float* lines = columns + input.plane * window.taps() * window.outputs();
    float sum = planes[i];
    for (std::int64_t y = rows.end - 1; y >= rows.begin; --y) {
      for (std::int64_t x = places.end - 1; x >= places.begin; --x) {
        const std::int64_t tap = (input.y - window.down.input(y, 0)) * window.across.taps +
                                 (input.x - window.across.input(x, 0));
        sum += lines[tap * window.outputs() + y * window.across.outputs + x];
      }
    }
    planes[i] = sum;
  }
};

/// Each of the `count` outputs is the largest input under it. `sources` gets that input's position
/// in its plane.
struct MaxPool {
  std::int64_t count = 0;
  Window window = {};
  float* out = nullptr;
  std::int32_t* sources = nullptr;
  const float* in = nullptr;

  TUTTI_HOST_DEVICE void pool(std::int64_t i, Pixel output) const {
    const float* plane = in + output.plane * window.inputs();
    float largest = -INFINITY;
    std::int64_t source = -1;
    window.for_inputs_under(output, [&](std::int64_t at) {
      const bool is_new = displaces(plane[at], largest) || source < 0;
      largest = is_new ? plane[at] : largest;
      source = is_new ? at : source;
    });
    out[i] = largest;
    sources[i] = static_cast<std::int32_t>(source);
  }
  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const { pool(i, window.output_pixel(i)); }
};

/// Each of the `count` inputs gets the sum of the gradients of the outputs whose source it is.
struct MaxPoolGrad {
  std::int64_t count = 0;
  Window window = {};
  float* out = nullptr;
  const std::int32_t* sources = nullptr;
  const float* gradient = nullptr;

  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const Pixel input = window.input_pixel(i);
    const std::int64_t own = i % window.inputs();
    const std::int64_t first = input.plane * window.outputs();
    float sum = 0;
    window.for_outputs_over(input, [&](std::int64_t at) {
      if (sources[first + at] == own) sum += gradient[first + at];
    });
    out[i] = sum;
  }
};

/// Each of the `count` outputs is the mean of its window, with the padding as zeros.
struct AvgPool {
  std::int64_t count = 0;
  Window window = {};
  float* out = nullptr;
  const float* in = nullptr;

  TUTTI_HOST_DEVICE void pool(std::int64_t i, Pixel output) const {
    const float* plane = in + output.plane * window.inputs();
    float sum = 0;
    window.for_inputs_under(output, [&](std::int64_t at) { sum += plane[at]; });
    out[i] = sum / static_cast<float>(window.taps());
  }
  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const { pool(i, window.output_pixel(i)); }
};

/// Each of the `count` inputs gets its share of the gradient of each output over it.
struct AvgPoolGrad {
  std::int64_t count = 0;
  Window window = {};
  float* out = nullptr;
  const float* gradient = nullptr;

  TUTTI_HOST_DEVICE float share(std::int64_t output) const {
    return gradient[output] / static_cast<float>(window.taps());
  }
  TUTTI_HOST_DEVICE void operator()(std::int64_t i) const {
    const Pixel input = window.input_pixel(i);
    const std::int64_t first = input.plane * window.outputs();
    float sum = 0;
    window.for_outputs_over(input, [&](std::int64_t at) { sum += share(first + at); });
    out[i] = sum;
  }
};

}  // namespace tutti::nn::detail
