// Printing a tensor's values, in PyTorch's layout.
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <tutti/nn/ops.h>

#include "nn/tensor/state.h"

namespace tutti::nn {
namespace {

/// A tensor with more elements shows only `kPrintedEnd` positions at each end of a dimension.
constexpr std::int64_t kMostPrinted = 1000;
constexpr std::int64_t kPrintedEnd = 3;
constexpr std::size_t kPrintedColumns = 80;

/// All in one notation: whole, with four decimals, or with an exponent.
std::vector<std::string> float_texts(const std::vector<double>& values) {
  double least = INFINITY;
  double most = 0;
  bool are_whole = true;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    least = std::min(least, std::abs(value));
    most = std::max(most, std::abs(value));
    are_whole = are_whole && value == std::trunc(value);
  }
  const bool needs_exponent = most > 1e8 || least < 1e-4 || (!are_whole && most > 1000 * least);
  std::vector<std::string> texts;
  for (const double value : values) {
    if (!std::isfinite(value)) {
      texts.push_back(std::isnan(value) ? "nan" : fmt::format("{}", value));
    } else if (needs_exponent) {
      texts.push_back(fmt::format("{:.4e}", value));
    } else {
      texts.push_back(are_whole ? fmt::format("{:.0f}.", value) : fmt::format("{:.4f}", value));
    }
  }
  return texts;
}

std::vector<std::string> element_texts(const Tensor& x) {
  if (is_float(x.dtype())) return float_texts(x.to_vector<double>());
  std::vector<std::string> texts;
  for (const std::int64_t value : x.to_vector<std::int64_t>()) {
    if (x.dtype() == DType::Bool) {
      texts.emplace_back(value != 0 ? "true" : "false");
    } else if (x.dtype() == DType::UInt64) {
      texts.push_back(std::to_string(static_cast<std::uint64_t>(value)));
    } else {
      texts.push_back(std::to_string(value));
    }
  }
  return texts;
}

class ValuePrinter {
 public:
  /// Only what is shown leaves the tensor's device.
  explicit ValuePrinter(const Tensor& x) : shape_(x.shape()), shown_(x.detach()) {
    for (int dim = 0; x.numel() > kMostPrinted && dim < x.dim(); ++dim) {
      const std::int64_t length = shape_[dim];
      if (length <= 2 * kPrintedEnd) continue;
      shown_ =
          cat({shown_.slice(dim, 0, kPrintedEnd), shown_.slice(dim, -kPrintedEnd, length)}, dim);
    }
    texts_ = element_texts(shown_);
    for (const std::string& text : texts_) width_ = std::max(width_, text.size());
  }

  /// Of the block along `dim` and the later dimensions that has this number, in row-major order.
  std::string text(int dim = 0, std::int64_t block = 0) const {
    if (dim == shown_.dim()) return fmt::format("{:>{}}", texts_[block], width_);
    const std::int64_t length = shown_.size(dim);
    std::vector<std::string> parts;
    for (std::int64_t at = 0; at < length; ++at) {
      if (at == kPrintedEnd && length < shape_[dim]) parts.emplace_back("...");
      parts.push_back(text(dim + 1, block * length + at));
    }
    const std::size_t inner_dims = shown_.dim() - dim - 1;
    const std::size_t indent = dim + 1;
    const std::size_t per_line = inner_dims > 0 ? 1 : (kPrintedColumns - indent) / (width_ + 2);
    const std::string line_break =
        ',' + std::string(std::max<std::size_t>(inner_dims, 1), '\n') + std::string(indent, ' ');
    std::string joined = '[' + parts[0];
    for (std::size_t i = 1; i < parts.size(); ++i) {
      joined += (i % per_line == 0 ? line_break : ", ") + parts[i];
    }
    return joined + ']';
  }

 private:
  Shape shape_;
  Tensor shown_;
  std::vector<std::string> texts_;
  std::size_t width_ = 0;
};

}  // namespace

std::string detail::format_values(const Tensor& tensor) {
  if (!tensor.defined()) return to_string(tensor);
  return tensor.numel() == 0 ? "[]" : ValuePrinter(tensor).text();
}

}  // namespace tutti::nn
