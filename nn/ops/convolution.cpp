// Convolution as a matrix product.
//
// An image is unfolded into a matrix with a row for each tap of each channel and a column for each
// output pixel, and the filters [out channels, rows] multiply that. Only one piece of the batch is
// unfolded at a time, and backward unfolds it anew. The pieces depend on nothing but the shapes and
// the kind of device, so the order of every sum is fixed.
#include <algorithm>

#include <tutti/nn/conv.h>

#include "core/base/arithmetic.h"
#include "nn/autograd/graph.h"
#include "nn/ops/products.h"
#include "nn/ops/window.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

/// The floats of working memory for a piece: within a core's cache, or enough to fill a GPU.
constexpr std::int64_t kPieceOnCpu = 1 << 16;
constexpr std::int64_t kPieceOnGpu = 1 << 24;
/// A narrower product would spend its time on reading the filters.
constexpr std::int64_t kLeastBandPixels = 256;

/// The three products of a convolution that has no length of 0. All tensors are contiguous.
class Convolution {
 public:
  Convolution(const Tensor& x, const Tensor& weight, const Window& window)
      : window_(window),
        device_(x.device()),
        batch_(x.size(0)),
        channels_(x.size(1)),
        filters_(weight.size(0)),
        depth_(channels_ * window.taps()) {
    using tutti::detail::divide_up;
    const std::int64_t room = device_.is_cpu() ? kPieceOnCpu : kPieceOnGpu;
    const std::int64_t height = window.down.outputs;
    const std::int64_t most_rows =
        divide_up(std::max(room / depth_, kLeastBandPixels), window.across.outputs);
    band_rows_ = divide_up(height, divide_up(height, most_rows));
    // Each image of a piece also has its own sum for the gradient of the filters.
    piece_images_ =
        std::clamp<std::int64_t>(room / depth_ / (window.outputs() + filters_), 1, batch_);
    columns_ =
        empty({piece_images_, depth_, band_rows_, window.across.outputs}, DType::Float32, device_);
  }

  void forward(const Tensor& out, const Tensor& x, const Tensor& weight) const {
    for_each_piece([&](const Piece& piece) {
      kernels(device_).run(Gemm{.out = outputs_of(piece, out),
                                .a = {data_of(weight), depth_},
                                .b = unfold(piece, x),
                                .m = filters_,
                                .n = piece.window.outputs(),
                                .k = depth_,
                                .batch = piece.images,
                                .out_row_stride = window_.outputs(),
                                .out_batch_stride = filters_ * window_.outputs()});
    });
  }

  void input_gradient(const Tensor& out, const Tensor& gradient, const Tensor& weight) const {
    // Transposed once here, rather than by each product.
    const Tensor turned =
        dense(view_of(weight, {depth_, filters_}, {1, depth_}, state_of(weight).offset));
    const std::int64_t image = channels_ * window_.inputs();
    for_each_piece([&](const Piece& piece) {
      kernels(device_).run(Gemm{.out = data_of(columns_),
                                .a = {data_of(turned), filters_},
                                .b = output_matrices(piece, gradient, false),
                                .m = depth_,
                                .n = piece.window.outputs(),
                                .k = filters_,
                                .batch = piece.images});
      const Tensor sums = flat_view(out, piece.first_image * image, piece.images * image);
      if (piece.first_row == 0) fill_into(sums, 0);
      kernels(device_).run(Fold{sums.numel(), piece.window, data_of(sums), data_of(columns_)});
    });
  }

  /// Computes its transpose, for which the product reads the large unfolded matrix where it lies.
  void weight_gradient(const Tensor& out, const Tensor& gradient, const Tensor& x) const {
    const Tensor sums = zeros({piece_images_, depth_, filters_}, DType::Float32, device_);
    for_each_piece([&](const Piece& piece) {
      kernels(device_).run(Gemm{.out = data_of(sums),
                                .a = unfold(piece, x),
                                .b = output_matrices(piece, gradient, true),
                                .m = depth_,
                                .n = filters_,
                                .k = piece.window.outputs(),
                                .batch = piece.images,
                                .accumulates = true});
    });
    copy_into(out.detach().reshape({filters_, depth_}),
              sum_to(sums, {depth_, filters_}).transpose(0, 1));
  }

 private:
  /// Some whole images, or a band of one image's output rows.
  struct Piece {
    std::int64_t first_image = 0;
    std::int64_t images = 0;
    std::int64_t first_row = 0;
    /// With only the band's outputs.
    Window window;
  };

  template <class Use>
  void for_each_piece(const Use& use) const {
    for (std::int64_t image = 0; image < batch_; image += piece_images_) {
      for (std::int64_t row = 0; row < window_.down.outputs; row += band_rows_) {
        Window band = window_;
        band.down.outputs = std::min(band_rows_, window_.down.outputs - row);
        band.down.padding -= row * band.down.stride;
        use(Piece{image, std::min(piece_images_, batch_ - image), row, band});
      }
    }
  }

  Matrices unfold(const Piece& piece, const Tensor& x) const {
    const std::int64_t pixels = piece.window.outputs();
    kernels(device_).run(Unfold{piece.images * depth_ * pixels, piece.window, data_of(columns_),
                                data_of(x) + piece.first_image * channels_ * window_.inputs()});
    return {data_of(columns_), pixels, false, depth_ * pixels};
  }

  /// Where a piece begins in the result, or in its gradient.
  float* outputs_of(const Piece& piece, const Tensor& y) const {
    return data_of(y) + piece.first_image * filters_ * window_.outputs() +
           piece.first_row * window_.across.outputs;
  }

  Matrices output_matrices(const Piece& piece, const Tensor& y, bool transposed) const {
    return {outputs_of(piece, y), window_.outputs(), transposed, filters_ * window_.outputs()};
  }

  Window window_;
  Device device_;
  std::int64_t batch_;
  std::int64_t channels_;
  std::int64_t filters_;
  /// The rows of an unfolded image.
  std::int64_t depth_;
  std::int64_t band_rows_ = 1;
  std::int64_t piece_images_ = 1;
  Tensor columns_;
};

Window convolution_window(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          const Conv2dOptions& options) {
  check_floats(x, weight);
  if (weight.dim() != 4) {
    refuse("conv2d takes weights [out channels, channels, height, width], not {}",
           to_string(weight));
  }
  const Size2d size(weight.size(2), weight.size(3));
  const Window window = WindowShape{"conv2d", size, options.stride, options.padding}.over(x);
  if (x.size(1) != weight.size(1)) {
    refuse("conv2d with weights {} takes images [batch, {}, height, width], not {}",
           shape_text(weight.shape()), weight.size(1), to_string(x));
  }
  check_bias(bias, weight);
  return window;
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options) {
  const Window window = convolution_window(x, weight, bias, options);
  const Tensor out = empty(output_shape(x, weight.size(0), window), DType::Float32, x.device());
  const bool has_products = x.numel() > 0 && weight.numel() > 0;
  if (has_products) {
    Convolution(x, weight, window).forward(out, dense(x), dense(weight));
  } else {
    fill_into(out, 0);
  }
  const Shape by_channel = {weight.size(0), 1, 1};
  if (bias.defined()) map_into(out, MapOp::Add, out, bias.detach().reshape(by_channel));

  const auto backward = [=, to_x = Edge(x), to_weight = Edge(weight),
                         to_bias = Edge(bias)](const Tensor& gradient) {
    const Tensor in = dense(gradient);
    const auto along = [&](const Edge& edge, auto product, const Tensor& factor) {
      if (!edge) return Tensor();
      Tensor result = gradient_destination(edge.input());
      if (has_products) {
        (Convolution(x, weight, window).*product)(result, in, dense(factor));
      } else {
        fill_into(result, 0);
      }
      return result;
    };
    return std::vector{along(to_x, &Convolution::input_gradient, weight),
                       along(to_weight, &Convolution::weight_gradient, x),
                       to_bias ? sum_to(in, by_channel).reshape(bias.shape()) : Tensor()};
  };
  return record(out, {x, weight, bias}, backward,
                {x.requires_grad() ? weight : Tensor(), weight.requires_grad() ? x : Tensor()});
}

}  // namespace tutti::nn
