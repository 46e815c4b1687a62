// Max and average pooling.
#include <tutti/nn/conv.h>

#include "nn/autograd/graph.h"
#include "nn/ops/window.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const Pool2dOptions& options) {
  const Window window = pooling_window("max_pool2d", kernel_size, options).over(x);
  const Tensor in = dense(x);
  const Tensor out = empty(output_shape(x, x.size(1), window), DType::Float32, x.device());
  const Tensor sources = empty(out.shape(), DType::Int32, x.device());
  kernels(x.device())
      .run(MaxPool{out.numel(), window, data_of(out), data_of<std::int32_t>(sources), data_of(in)});

  const auto backward = [window, sources, shape = x.shape()](const Tensor& gradient) {
    const Tensor terms = dense(gradient);
    const Tensor sums = empty(shape, DType::Float32, terms.device());
    kernels(sums.device())
        .run(MaxPoolGrad{sums.numel(), window, data_of(sums), data_of<std::int32_t>(sources),
                         data_of(terms)});
    return std::vector{sums};
  };
  if (x.requires_grad() && is_grad_enabled()) Tape::note(sources);
  return record(out, {x}, backward, {sources});
}

Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const Pool2dOptions& options) {
  const Window window = pooling_window("avg_pool2d", kernel_size, options).over(x);
  const Tensor in = dense(x);
  const Tensor out = empty(output_shape(x, x.size(1), window), DType::Float32, x.device());
  kernels(x.device()).run(AvgPool{out.numel(), window, data_of(out), data_of(in)});

  return record(out, {x}, [window, shape = x.shape()](const Tensor& gradient) {
    const Tensor terms = dense(gradient);
    const Tensor sums = empty(shape, DType::Float32, terms.device());
    kernels(sums.device()).run(AvgPoolGrad{sums.numel(), window, data_of(sums), data_of(terms)});
    return std::vector{sums};
  });
}

}  // namespace tutti::nn
