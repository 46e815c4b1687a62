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

void require_rows(const Matrix& matrix, std::span<const std::size_t> rows) {
  for (const std::size_t row : rows) {
    if (row >= matrix.rows) refuse("there is no sample {} of {}", row, matrix.rows);
  }
}

void read_rows(const Samples& samples, std::span<const std::size_t> rows, float* output) {
  const Matrix& matrix = samples.features;
  const std::vector<float>& mean = samples.schema.mean;
  const std::vector<float>& deviation = samples.schema.deviation;
  require_rows(matrix, rows);
  constexpr std::size_t kRowsAhead = 3;
  for (std::size_t at = 0; at < rows.size(); ++at, output += matrix.columns) {
    if (at + kRowsAhead < rows.size()) prefetch_row(matrix, rows[at + kRowsAhead]);
    read_row(matrix, rows[at], output);
    for (std::size_t column = 0; column < mean.size(); ++column) {
      output[column] = (output[column] - mean[column]) / deviation[column];
    }
  }
}

class UnlabelledRows : public Dataset {
 public:
  explicit UnlabelledRows(Samples samples) : samples_(std::move(samples)) {}

  std::size_t size() const override { return samples_.features.rows; }
  std::vector<Field> fields() const override {
    return {{DType::Float32, {static_cast<std::int64_t>(samples_.features.columns)}}};
  }
  void get(std::size_t index, std::span<const View> sample) const override {
    const std::size_t features = samples_.features.columns;
    if (sample.size() != 1 || sample[0].count() != features) {
      refuse("each sample needs room for {} features", features);
    }
    read_rows(samples_, {&index, 1}, sample[0].as<float>().data());
  }

 private:
  Samples samples_;
};

}  // namespace

std::shared_ptr<const Dataset> without_labels(Samples samples) {
  return std::make_shared<UnlabelledRows>(std::move(samples));
}

void standardize(Samples& samples, std::span<const std::size_t> rows) {
  const Matrix& matrix = samples.features;
  require_rows(matrix, rows);
  const std::size_t count = rows.empty() ? matrix.rows : rows.size();
  // Sums of differences from the first row lose no digits to a large common offset.
  std::vector<float> origin(matrix.columns);
  std::vector<float> values(matrix.columns);
  std::vector<double> sums(matrix.columns);
  std::vector<double> squares(matrix.columns);
  for (std::size_t at = 0; at < count; ++at) {
    read_row(matrix, rows.empty() ? at : rows[at], values.data());
    if (at == 0) origin = values;
    for (std::size_t column = 0; column < matrix.columns; ++column) {
      const double difference = static_cast<double>(values[column]) - origin[column];
      sums[column] += difference;
      squares[column] += difference * difference;
    }
  }
  DataSchema& schema = samples.schema;
  schema.mean.resize(matrix.columns);
  schema.deviation.resize(matrix.columns);
  for (std::size_t column = 0; column < matrix.columns; ++column) {
    const double shift = sums[column] / count;
    const auto deviation = static_cast<float>(std::sqrt(squares[column] / count - shift * shift));
    schema.mean[column] = static_cast<float>(origin[column] + shift);
    schema.deviation[column] = deviation > 0 ? deviation : 1;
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
  samples.schema = {.features = samples.features.columns,
                    .from_bytes = features.dtype() == DType::UInt8};
  for (std::size_t number = 0; number < classes; ++number) {
    samples.schema.classes.push_back(std::to_string(number));
  }
  samples_ = std::make_shared<Samples>(std::move(samples));
}

LabelledData::LabelledData(std::shared_ptr<const Samples> samples) : samples_(std::move(samples)) {}

std::size_t LabelledData::features() const { return samples_->features.columns; }
const std::vector<std::string>& LabelledData::classes() const { return schema().classes; }
const std::vector<float>& LabelledData::mean() const { return schema().mean; }
const std::vector<float>& LabelledData::deviation() const { return schema().deviation; }
const DataSchema& LabelledData::schema() const { return samples_->schema; }
std::size_t LabelledData::size() const { return samples_->features.rows; }

std::vector<Field> LabelledData::fields() const {
  return {{DType::Float32, {static_cast<std::int64_t>(features())}}, {DType::Int64, {}}};
}

void LabelledData::get(std::size_t index, std::span<const View> sample) const {
  get_batch({&index, 1}, sample);
}

void LabelledData::get_batch(std::span<const std::size_t> indices,
                             std::span<const View> batch) const {
  if (batch.size() != 2 || batch[0].count() != indices.size() * features() ||
      batch[1].count() != indices.size()) {
    refuse("each sample needs room for {} features and a label", features());
  }
  const std::span<std::int64_t> targets = batch[1].as<std::int64_t>();
  read_rows(*samples_, indices, batch[0].as<float>().data());
  std::ranges::transform(indices, targets.begin(),
                         [&](std::size_t row) { return samples_->labels[row]; });
}

void DataSplits::standardize_by(std::span<const std::size_t> rows) {
  if (rows.empty()) refuse("there are no rows to standardize by");
  if (test && test->features() != train.features()) {
    refuse("the test set has {} features, but the training set has {}", test->features(),
           train.features());
  }
  // Other copies keep their statistics. The features are shared all the same.
  const auto own = std::make_shared<Samples>(*train.samples_);
  standardize(*own, rows);
  train.samples_ = own;
  if (!test) return;
  const auto other = std::make_shared<Samples>(*test->samples_);
  other->schema.mean = train.mean();
  other->schema.deviation = train.deviation();
  test->samples_ = other;
}

}  // namespace tutti
