#include "samplers/dataset/samples.h"

#include <algorithm>
#include <cmath>

#include <tutti/data.h>

#include "core/base/cpu.h"
#include "core/base/fail.h"
#include "core/device/device.h"

namespace tutti {
namespace detail {
namespace {

/// `byte / 255.0F` to the last bit, as PyTorch's users compute it, without a slow division. The
/// first product is exact, and the second is too small for its rounding to show.
constexpr float scaled(std::uint8_t byte) {
  constexpr float kHigh = 257.0F / 65536;
  constexpr auto kLow = static_cast<float>(1.0 / 255 - kHigh);
  return static_cast<float>(byte) * kHigh + static_cast<float>(byte) * kLow;
}

static_assert([] {
  for (int byte = 0; byte < 256; ++byte) {
    if (scaled(byte) != static_cast<float>(byte) / 255) return false;
  }
  return true;
}());

const std::byte* row_bytes(const Matrix& matrix, std::size_t row) {
  return static_cast<const std::byte*>(matrix.memory.get()) +
         row * matrix.columns * size_of(matrix.dtype);
}

[[gnu::always_inline]] inline void scale(const std::uint8_t* bytes, std::size_t count,
                                         float* __restrict output) {
  for (std::size_t index = 0; index < count; ++index) output[index] = scaled(bytes[index]);
}

void read_row(const Matrix& matrix, std::size_t row, float* output) {
  const void* input = row_bytes(matrix, row);
  if (matrix.dtype == DType::Float32) {
    std::copy_n(static_cast<const float*>(input), matrix.columns, output);
    return;
  }
  const auto* bytes = static_cast<const std::uint8_t*>(input);
  vectorised([=, count = matrix.columns] { scale(bytes, count, output); });
}

/// Shuffled rows are too short and too scattered for the processor to fetch ahead by itself.
/// GCC finds that a call to this has no effect, and drops it unless it is inlined first.
[[gnu::always_inline]] inline void prefetch_row(const Matrix& matrix, std::size_t row) {
  const std::size_t bytes = std::min<std::size_t>(matrix.columns * size_of(matrix.dtype), 1024);
  const std::byte* start = row_bytes(matrix, row);
  for (std::size_t offset = 0; offset < bytes; offset += 64) __builtin_prefetch(start + offset);
}

}  // namespace

void standardize(Samples& samples) {
  const Matrix& matrix = samples.features;
  // Sums of differences from the first row lose no digits to a large common offset.
  std::vector<float> origin(matrix.columns);
  std::vector<float> values(matrix.columns);
  std::vector<double> sums(matrix.columns);
  std::vector<double> squares(matrix.columns);
  read_row(matrix, 0, origin.data());
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    read_row(matrix, row, values.data());
    for (std::size_t column = 0; column < matrix.columns; ++column) {
      const double difference = static_cast<double>(values[column]) - origin[column];
      sums[column] += difference;
      squares[column] += difference * difference;
    }
  }
  const auto rows = static_cast<double>(matrix.rows);
  for (std::size_t column = 0; column < matrix.columns; ++column) {
    const double shift = sums[column] / rows;
    const auto deviation = static_cast<float>(std::sqrt(squares[column] / rows - shift * shift));
    samples.mean.push_back(static_cast<float>(origin[column] + shift));
    samples.deviation.push_back(deviation > 0 ? deviation : 1);
  }
}

}  // namespace detail

using namespace detail;

LabelledData::LabelledData(ConstView features, std::span<const std::int64_t> labels,
                           std::size_t classes) {
  if (features.dtype() != DType::UInt8 && features.dtype() != DType::Float32) {
    refuse("features must be uint8 or float32, not {}", to_string(features.dtype()));
  }
  if (labels.empty() || features.count() == 0 || features.count() % labels.size() != 0) {
    refuse("{} features do not make a row for each of {} labels", features.count(), labels.size());
  }
  Samples samples{make_matrix(labels.size(), features.count() / labels.size(), features.dtype())};
  copy(features, samples.features.view());
  for (const std::int64_t label : labels) {
    if (static_cast<std::size_t>(label) >= classes) {
      refuse("the label {} is not one of {} classes, which count from 0", label, classes);
    }
    samples.labels.push_back(static_cast<std::uint32_t>(label));
  }
  while (samples.classes.size() < classes) {
    samples.classes.push_back(std::to_string(samples.classes.size()));
  }
  samples_ = std::make_shared<Samples>(std::move(samples));
}

LabelledData::LabelledData(std::shared_ptr<const Samples> samples) : samples_(std::move(samples)) {}

std::size_t LabelledData::features() const { return samples_->features.columns; }
const std::vector<std::string>& LabelledData::classes() const { return samples_->classes; }
const std::vector<float>& LabelledData::mean() const { return samples_->mean; }
const std::vector<float>& LabelledData::deviation() const { return samples_->deviation; }
std::size_t LabelledData::size() const { return samples_->features.rows; }

std::vector<Field> LabelledData::fields() const {
  return {{DType::Float32, {static_cast<std::int64_t>(features())}}, {DType::Int64, {}}};
}

void LabelledData::get(std::size_t index, std::span<const View> sample) const {
  get_batch({&index, 1}, sample);
}

void LabelledData::get_batch(std::span<const std::size_t> indices,
                             std::span<const View> batch) const {
  const auto& [matrix, labels, classes, mean, deviation] = *samples_;
  if (batch.size() != 2 || batch[0].count() != indices.size() * matrix.columns ||
      batch[1].count() != indices.size()) {
    refuse("each sample needs room for {} features and a label", matrix.columns);
  }
  const std::span<std::int64_t> targets = batch[1].as<std::int64_t>();
  for (std::size_t row = 0; row < indices.size(); ++row) {
    if (indices[row] >= matrix.rows) refuse("there is no sample {} of {}", indices[row], size());
    targets[row] = labels[indices[row]];
  }
  constexpr std::size_t kRowsAhead = 3;
  float* output = batch[0].as<float>().data();
  for (std::size_t row = 0; row < indices.size(); ++row, output += matrix.columns) {
    if (row + kRowsAhead < indices.size()) prefetch_row(matrix, indices[row + kRowsAhead]);
    read_row(matrix, indices[row], output);
    for (std::size_t column = 0; column < mean.size(); ++column) {
      output[column] = (output[column] - mean[column]) / deviation[column];
    }
  }
}

}  // namespace tutti
