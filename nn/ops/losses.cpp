#include <tutti/nn/ops.h>

#include "nn/ops/indexed.h"
#include "nn/ops/products.h"
#include "nn/tensor/launch.h"

namespace tutti::nn {

using namespace detail;

namespace {

Tensor reduced(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::None) return losses;
  return reduction == Reduction::Sum ? sum(losses) : mean(losses);
}

/// The classes that rows of logits should have.
class Targets {
 public:
  /// `logits` has the shape and the device of the logits, but for their last length.
  Targets(const Tensor& logits, std::int64_t classes, const Tensor& targets,
          std::optional<std::int64_t> ignored)
      : ignored_(ignored) {
    check_same_device(logits, targets);
    Shape shape = logits.shape();
    if (!shape.empty()) shape.back() = classes;
    Shape expected = targets.shape();
    expected.push_back(classes);
    if (shape != expected || classes == 0) {
      refuse("cross_entropy takes logits [..., classes] and targets [...], not {} and {}",
             shape_text(shape), shape_text(targets.shape()));
    }
    classes_ = checked_indices(targets, classes, "target class", ignored).detach();
    if (ignored) counted_ = empty(targets.shape(), DType::Float32, targets.device());
  }

  const Tensor& classes() const { return classes_; }

  /// The losses of contiguous `logits`. Unless it is null, `slopes` gets their derivatives.
  Tensor losses(const Tensor& logits, float* slopes) const {
    Tensor result = empty(classes_.shape(), DType::Float32, logits.device());
    CrossEntropy kernel = kernel_for(logits, slopes);
    kernel.losses = data_of(result);
    kernel.counted = ignored_ ? data_of(counted_) : nullptr;
    kernels(logits.device()).run(kernel);
    return result;
  }

  /// Fills `out` with the gradient of `logits`, given that of the losses.
  void differentiate(const Tensor& out, const Tensor& logits, const Tensor& gradient) const {
    const Tensor factors = dense(gradient);
    CrossEntropy kernel = kernel_for(logits, data_of(out));
    kernel.factors = data_of(factors);
    kernels(logits.device()).run(kernel);
  }

  /// Zeroes the gradient of ignored rows. If all are ignored, the mean makes it infinite, and
  /// multiplying it by their zero slopes would give NaN.
  Tensor without_ignored(const Tensor& gradient) const {
    return ignored_ ? map(MapOp::ReluGrad, gradient, counted_) : gradient;
  }

  Tensor reduce(const Tensor& losses, Reduction reduction) const {
    if (ignored_ && reduction == Reduction::Mean) return sum(losses) / sum(counted_);
    return reduced(losses, reduction);
  }

 private:
  CrossEntropy kernel_for(const Tensor& logits, float* slopes) const {
    return {.count = classes_.numel(),
            .logits = data_of(logits),
            .targets = data_of<std::int64_t>(classes_),
            .length = logits.size(-1),
            .slopes = slopes,
            .ignores = ignored_.has_value(),
            .ignore_index = ignored_.value_or(0)};
  }

  Tensor classes_;
  std::optional<std::int64_t> ignored_;
  /// 1 for each target that is not ignored, once `losses` has run.
  Tensor counted_;
};

Tensor cross_entropy_without(std::optional<std::int64_t> ignored, const Tensor& logits,
                             const Tensor& classes, Reduction reduction) {
  check_floats(logits);
  const Targets targets(logits, logits.dim() > 0 ? logits.size(-1) : 0, classes, ignored);
  const Tensor rows = logits.contiguous();
  const Tensor values = rows.detach();
  const auto backward = [=, to_rows = Edge(rows)](const Tensor& gradient) {
    if (!to_rows) return std::vector<Tensor>(1);
    const Tensor slopes = gradient_destination(to_rows.input());
    targets.differentiate(slopes, values, gradient);
    return std::vector{slopes};
  };
  const Tensor losses = record(targets.losses(values, nullptr), {rows}, backward);
  read_or_copy(losses, values);
  read_or_copy(losses, targets.classes());
  return targets.reduce(losses, reduction);
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& targets, Reduction reduction) {
  return cross_entropy_without(std::nullopt, logits, targets, reduction);
}

Tensor cross_entropy_ignoring(const Tensor& logits, const Tensor& targets,
                              std::int64_t ignore_index, Reduction reduction) {
  return cross_entropy_without(ignore_index, logits, targets, reduction);
}

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                            Reduction reduction, std::optional<std::int64_t> ignore_index) {
  check_linear(x, weight);
  const Targets classes(x, weight.size(0), targets, ignore_index);
  const Tensor rows = as_rows(x);
  const Tensor slopes = product(rows, flipped(weight));
  const bool trains = is_grad_enabled() && (x.requires_grad() || weight.requires_grad());
  const Tensor losses = classes.losses(slopes, trains ? data_of(slopes) : nullptr);
  if (trains) Tape::note(slopes);

  // Each loss's gradient multiplies a short row of `x`, and not the long row of slopes.
  const auto backward = [=, to_rows = Edge(rows),
                         to_weight = Edge(weight)](const Tensor& gradient) {
    const Tensor factors = classes.without_ignored(gradient).reshape({gradient.numel(), 1});
    const Tensor by_rows = gradient_product(to_rows, slopes, weight);
    if (by_rows.defined()) map_into(by_rows, MapOp::Multiply, by_rows, factors);
    return std::vector{by_rows, to_weight
                                    ? gradient_product(to_weight, flipped(slopes), rows * factors)
                                    : Tensor()};
  };
  return classes.reduce(record(losses, {rows, weight}, backward, {rows, weight}), reduction);
}

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  if (input.shape() != target.shape()) {
    refuse("mse_loss takes equal shapes, not {} and {}", shape_text(input.shape()),
           shape_text(target.shape()));
  }
  const Tensor error = input - target;
  return reduced(error * error, reduction);
}

}  // namespace tutti::nn
