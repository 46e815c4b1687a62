// The checks and the geometry that convolution and pooling share.
#pragma once

#include <tutti/nn/conv.h>

#include "nn/kernels/common/windows.h"

namespace tutti::nn::detail {

/// How a window slides, whatever the images. Its methods name `operation` in their errors.
struct WindowShape {
  const char* operation = nullptr;
  Size2d size = 1;
  Size2d stride = 1;
  Size2d padding = 0;

  /// Refuses lengths that no window can have.
  void check() const;
  /// Also refuses an `x` that is no batch of float32 images, or too small for the window.
  Window over(const Tensor& x) const;
};

/// With the default stride filled in, and checked.
WindowShape pooling_window(const char* operation, Size2d kernel_size, const Pool2dOptions& options);

/// [batch, `channels`, height, width] of a window's outputs over `x`.
Shape output_shape(const Tensor& x, std::int64_t channels, const Window& window);

}  // namespace tutti::nn::detail
