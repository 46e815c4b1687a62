#include "nn/ops/window.h"

#include <algorithm>
#include <limits>

#include "nn/tensor/launch.h"

namespace tutti::nn::detail {
namespace {

/// Positions within a plane fit an int32, and no product of two lengths overflows.
constexpr std::int64_t kLargestPlane = std::numeric_limits<std::int32_t>::max();

std::string size_text(Size2d size) { return fmt::format("{} x {}", size.height, size.width); }

void check_window_length(const char* operation, const char* what, Size2d size, int least) {
  if (std::min(size.height, size.width) < least ||
      std::max(size.height, size.width) > kLargestPlane) {
    refuse("{} takes a {} from {} to {}, not {}", operation, what, least, kLargestPlane,
           size_text(size));
  }
}

WindowAxis window_axis(std::int64_t inputs, std::int64_t taps, std::int64_t stride,
                       std::int64_t padding) {
  const std::int64_t room = inputs + 2 * padding - taps;
  return {inputs, room < 0 ? 0 : room / stride + 1, taps, stride, padding};
}

}  // namespace

void WindowShape::check() const {
  check_window_length(operation, "kernel size", size, 1);
  check_window_length(operation, "stride", stride, 1);
  check_window_length(operation, "padding", padding, 0);
}

Window WindowShape::over(const Tensor& x) const {
  check();
  check_floats(x);
  if (x.dim() != 4) {
    refuse("{} takes images [batch, channels, height, width], not {}", operation, to_string(x));
  }
  if (x.size(2) == 0 || x.size(3) == 0 || x.size(2) > kLargestPlane / x.size(3)) {
    refuse("{} takes images of 1 to {} pixels, not {}", operation, kLargestPlane, to_string(x));
  }
  const Window window{window_axis(x.size(2), size.height, stride.height, padding.height),
                      window_axis(x.size(3), size.width, stride.width, padding.width)};
  if (window.down.outputs == 0 || window.across.outputs == 0) {
    refuse("{} cannot fit a kernel of {} into {} with a padding of {}", operation, size_text(size),
           to_string(x), size_text(padding));
  }
  return window;
}

WindowShape pooling_window(const char* operation, Size2d kernel_size,
                           const Pool2dOptions& options) {
  const auto [down, across] = options.stride;
  const WindowShape shape{
      operation, kernel_size,
      Size2d(down == 0 ? kernel_size.height : down, across == 0 ? kernel_size.width : across),
      options.padding};
  shape.check();
  // So every window holds an input.
  if (shape.padding.height > kernel_size.height / 2 ||
      shape.padding.width > kernel_size.width / 2) {
    refuse("{} takes a padding of at most half the kernel size {}, not {}", operation,
           size_text(kernel_size), size_text(shape.padding));
  }
  return shape;
}

Shape output_shape(const Tensor& x, std::int64_t channels, const Window& window) {
  return {x.size(0), channels, window.down.outputs, window.across.outputs};
}

}  // namespace tutti::nn::detail
