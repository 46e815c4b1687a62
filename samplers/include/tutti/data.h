// Data for classification, from the files that people have: IDX, NumPy, CSV and TSV.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tutti/comm.h>
#include <tutti/export.h>
#include <tutti/loader.h>
#include <tutti/sampler.h>

namespace tutti {

namespace detail {
struct Samples;
}  // namespace detail

/// How a training set's rows became inputs and class numbers. Keep it with the model, whose later
/// data must be read in the same way.
struct DataSchema {
  /// The number of features in a row.
  std::size_t features = 0;
  /// The name of each class, by its number.
  std::vector<std::string> classes = {};
  /// Each feature's mean and standard deviation. Both are empty unless the data is standardized.
  std::vector<float> mean = {};
  std::vector<float> deviation = {};
  /// The names of the columns. This and `label_name` are empty unless the data is a table with a
  /// header.
  std::vector<std::string> feature_names = {};
  std::string label_name = {};
  /// Whether the features were bytes, and so were divided by 255. Unset if that is not known.
  std::optional<bool> from_bytes = {};
  /// How many features come before the labels in a row. Unset if these had a file of their own.
  std::optional<std::size_t> label_position = {};
};

/// Rows of features with a class each, in memory; copies share them. A sample's fields are
/// float32[features] and an int64 class. Bytes are kept as bytes, and come out divided by 255.
class TUTTI_API LabelledData : public Dataset {
 public:
  /// Copies `features`, uint8 or float32, which hold one row for each label.
  LabelledData(ConstView features, std::span<const std::int64_t> labels, std::size_t classes);
  explicit LabelledData(std::shared_ptr<const detail::Samples> samples);

  /// The number of features in a row.
  std::size_t features() const;
  /// The name of each class, by its number.
  const std::vector<std::string>& classes() const;
  /// Features come out as (x - mean) / deviation. Both are empty unless the data is standardized.
  const std::vector<float>& mean() const;
  const std::vector<float>& deviation() const;
  const DataSchema& schema() const;

  std::size_t size() const override;
  std::vector<Field> fields() const override;
  void get(std::size_t index, std::span<const View> sample) const override;
  void get_batch(std::span<const std::size_t> indices, std::span<const View> batch) const override;

 private:
  friend struct DataSplits;
  std::shared_ptr<const detail::Samples> samples_;
};

/// What stands before the fraction of a number in a table. `Auto` tells it from the numbers.
enum class DecimalMark { Auto, Point, Comma };

/// Options of `read_data` and `read_unlabelled`.
struct ReadOptions {
  /// The labels' column, by name or by number from 1 (-1 is the last). The default is a column
  /// that is named like a label, or else the last. For an array it may be a file of labels instead.
  std::string label = {};
  /// The test set, where the training set's folder holds none.
  std::string test_data = {};
  /// The test set's file of labels, where its name does not pair with `test_data`.
  std::string test_label = {};
  /// Gives each feature mean 0 and deviation 1, by the training set's figures.
  bool standardize = false;
  /// For a table whose numbers could be read both ways, such as 1,234.
  DecimalMark decimal = DecimalMark::Auto;
  /// A table's columns that are no features, such as names and remarks, given like `label`.
  std::vector<std::string> ignore = {};
  /// Of a table, or of labels that an array holds as bytes: a name from `iconv -l`, such as
  /// "Shift_JIS". Without it, text that is not UTF-8 is read by a guess, which the notes state.
  std::string encoding = {};
  /// The line of a table's header, from 1, or 0 if it has none. Lines above it are skipped.
  std::optional<std::size_t> header_line = {};
  /// Between a table's cells. ' ' stands for any run of spaces and tabs.
  std::optional<char> separator = {};
  /// Reads the data for a model that was trained with this: its classes, order of columns and
  /// statistics apply, whatever `standardize` says. Data that does not fit it is refused.
  std::optional<DataSchema> schema = {};
};

/// What `read_data` gives: a training set, and a test set if there is one.
struct DataSplits {
  LabelledData train;
  std::optional<LabelledData> test = {};
  /// What the reader decided or skipped, for the user to see: one sentence each.
  std::vector<std::string> notes = {};

  /// Standardizes both sets by these rows of `train` alone, so that its other rows can validate.
  TUTTI_API void standardize_by(std::span<const std::size_t> rows);
};

/// What `read_unlabelled` gives.
struct UnlabelledData {
  /// A sample's only field is float32[features].
  std::shared_ptr<const Dataset> rows = {};
  /// As in `DataSplits`.
  std::vector<std::string> notes = {};
};

/// Reads a file or a folder. A file's content tells its format, and any may be gzipped.
TUTTI_API DataSplits read_data(const std::string& path, const ReadOptions& options = {});
/// Collective. Rank 0 reads, and the others get its data or its error.
TUTTI_API DataSplits read_data(const Communicator& world, const std::string& path,
                               const ReadOptions& options = {}, CallSite site = {});

/// Collective. Reads a file of rows to classify, as `options.schema` describes them. A column of
/// labels, if there is one, is left out.
TUTTI_API UnlabelledData read_unlabelled(const Communicator& world, const std::string& path,
                                         const ReadOptions& options, CallSite site = {});

}  // namespace tutti
