#include <tutti/nn/conv.h>

#include "nn/modules/initial_values.h"
#include "nn/ops/window.h"
#include "nn/tensor/state.h"

namespace tutti::nn {

using namespace detail;

namespace {

std::int64_t filter_fan_in(const Shape& shape) {
  return count_elements({shape.begin() + 1, shape.end()});
}

Tensor initial_filters(std::int64_t in_channels, std::int64_t out_channels, Size2d size,
                       const Conv2dOptions& options) {
  WindowShape{"Conv2d", size, options.stride, options.padding}.check();
  const Shape shape = {out_channels, in_channels, size.height, size.width};
  return initial_values(shape, filter_fan_in(shape));
}

std::unique_ptr<Pool2dOptions> checked_pooling(const char* layer, Size2d kernel_size,
                                               const Pool2dOptions& options) {
  pooling_window(layer, kernel_size, options);
  return std::make_unique<Pool2dOptions>(options);
}

}  // namespace

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
               const Conv2dOptions& options, bool with_bias)
    : weight(register_parameter("weight",
                                initial_filters(in_channels, out_channels, kernel_size, options))),
      bias(register_parameter(
          "bias",
          with_bias ? initial_values({out_channels}, filter_fan_in(weight.shape())) : Tensor())),
      options_(std::make_unique<Conv2dOptions>(options)) {}

Tensor Conv2d::forward(const Tensor& input) { return conv2d(input, weight, bias, *options_); }

MaxPool2d::MaxPool2d(Size2d kernel_size, const Pool2dOptions& options)
    : kernel_size_(kernel_size), options_(checked_pooling("MaxPool2d", kernel_size, options)) {}

Tensor MaxPool2d::forward(const Tensor& input) {
  return max_pool2d(input, kernel_size_, *options_);
}

AvgPool2d::AvgPool2d(Size2d kernel_size, const Pool2dOptions& options)
    : kernel_size_(kernel_size), options_(checked_pooling("AvgPool2d", kernel_size, options)) {}

Tensor AvgPool2d::forward(const Tensor& input) {
  return avg_pool2d(input, kernel_size_, *options_);
}

Tensor Flatten::forward(const Tensor& input) {
  const int first = resolve_dim(input, start_dim_);
  const int last = resolve_dim(input, end_dim_);
  if (first > last) {
    refuse("Flatten({}, {}) starts after its end in {}", start_dim_, end_dim_, to_string(input));
  }
  Shape shape = input.shape();
  shape[first] = count_elements({shape.begin() + first, shape.begin() + last + 1});
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return input.reshape(shape);
}

}  // namespace tutti::nn
