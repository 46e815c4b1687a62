// Convolution and pooling of float32 images [batch, channels, height, width], with PyTorch's
// parameter names, defaults and initial values.
#pragma once

#include <cstdint>
#include <memory>

#include <tutti/nn/layers.h>
#include <tutti/nn/module.h>

namespace tutti::nn {

/// A size in an image: `3` for both axes, or `{3, 5}` for the height and the width.
struct Size2d {
  Size2d(std::int64_t both) : height(both), width(both) {}
  Size2d(std::int64_t down, std::int64_t across) : height(down), width(across) {}

  std::int64_t height;
  std::int64_t width;
};

/// Options of `conv2d` and `Conv2d`.
struct Conv2dOptions {
  Size2d stride = 1;
  /// Zeros on each side.
  Size2d padding = 0;
};

/// Options of the pooling functions and layers.
struct Pool2dOptions {
  /// 0 stands for the kernel's size.
  Size2d stride = 0;
  /// On each side, and at most half of the kernel's size. A maximum ignores it, and an average
  /// counts it as zeros.
  Size2d padding = 0;
};

/// `weight` is [out channels, channels, height, width], and `bias` [out channels] if there is one.
TUTTI_API Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const Conv2dOptions& options = {});
/// The largest element of each window. A NaN counts as the largest. Of equal elements, the first
/// takes the gradient.
TUTTI_API Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const Pool2dOptions& options = {});
/// The mean of each window.
TUTTI_API Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const Pool2dOptions& options = {});

/// Applies `conv2d` with a weight and a bias of its own.
class TUTTI_API Conv2d : public Module {
 public:
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
         const Conv2dOptions& options = {}, bool with_bias = true);

  Tensor& weight;
  Tensor& bias;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  std::unique_ptr<Conv2dOptions> options_;
};

/// Applies `max_pool2d`.
class TUTTI_API MaxPool2d : public Module {
 public:
  explicit MaxPool2d(Size2d kernel_size, const Pool2dOptions& options = {});

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Size2d kernel_size_;
  std::unique_ptr<Pool2dOptions> options_;
};

/// Applies `avg_pool2d`.
class TUTTI_API AvgPool2d : public Module {
 public:
  explicit AvgPool2d(Size2d kernel_size, const Pool2dOptions& options = {});

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Size2d kernel_size_;
  std::unique_ptr<Pool2dOptions> options_;
};

/// Normalises each channel. It has the same members as `BatchNorm1d`.
class TUTTI_API BatchNorm2d : public detail::BatchNorm {
 public:
  explicit BatchNorm2d(std::int64_t channels, BatchNormOptions options = {});

 protected:
  Tensor forward(const Tensor& input) override;
};

/// Merges the dimensions from `start_dim` to `end_dim`, both included.
class TUTTI_API Flatten : public Module {
 public:
  explicit Flatten(int start_dim = 1, int end_dim = -1)
      : start_dim_(start_dim), end_dim_(end_dim) {}

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  int start_dim_;
  int end_dim_;
};

}  // namespace tutti::nn
