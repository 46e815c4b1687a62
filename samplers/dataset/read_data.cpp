#include <algorithm>
#include <array>

#include <tutti/data.h>
#include <tutti/helpers.h>

#include "core/agreement/share.h"
#include "core/base/fail.h"
#include "samplers/dataset/folder.h"
#include "samplers/dataset/samples.h"
#include "samplers/formats/array.h"
#include "samplers/formats/numbers.h"
#include "samplers/formats/text.h"

namespace tutti {

using namespace detail;

namespace {

struct Splits {
  Samples train;
  std::optional<Samples> test;
  Notes notes;
};

bool is_array(const Input& input) { return is_idx(input) || is_npy(input); }

Array read_array(Input& input) {
  if (!is_array(input)) {
    fail(ErrorKind::BadData, "{} is neither an IDX nor a .npy file", input.path());
  }
  return is_idx(input) ? read_idx(input) : read_npy(input);
}

bool names_a_file(const std::string& label) { return !label.empty() && !parse_integer(label); }

/// Reads one split. `train` is the training set's table, if this is the test set.
Table read_table(const std::string& path, const ReadOptions& options, const Table* train,
                 Notes& notes) {
  Input input(path);
  if (input.start().starts_with("PK\3\4")) {
    fail(ErrorKind::BadData,
         "{} is a zip archive, such as .xlsx or .npz. Save the sheet as CSV, or unzip the arrays.",
         path);
  }
  if (!is_array(input)) {
    if (train != nullptr && !options.test_label.empty()) {
      refuse("{} is a table, so its labels are in a column and not in {}", path,
             options.test_label);
    }
    return read_delimited(input, options, train != nullptr ? train->label_name : "", notes);
  }

  if (!options.ignore.empty())
    refuse("{} is an array, and only a table's columns can be ignored", path);
  std::string label_path = train != nullptr              ? options.test_label
                           : names_a_file(options.label) ? options.label
                                                         : "";
  if (label_path.empty() && !parse_integer(options.label)) {
    label_path = find_label_file(path);
    if (!label_path.empty() && is_npy(input)) {
      notes.push_back(fmt::format("{}: the labels are in {}.", path, label_path));
    }
    if (label_path.empty() && (is_idx(input) || names_a_file(options.label))) {
      refuse("no file of labels pairs with {}. Set the {} option to one.", path,
             train != nullptr ? "test label" : "label");
    }
  }
  if (label_path.empty()) return split_array(read_array(input), options.label, notes);
  Input label_input(label_path);
  const Array labels = read_array(label_input);
  return pair_arrays(read_array(input), labels, options.encoding, notes);
}

/// Puts the test set's columns in the training set's order.
void align(Table& test, const Table& train, const std::string& path) {
  const Matrix& matrix = test.features;
  if (matrix.columns != train.features.columns) {
    fail(ErrorKind::BadData, "{} has {} features, but the training set has {}", path,
         matrix.columns, train.features.columns);
  }
  if (matrix.dtype != train.features.dtype) {
    fail(ErrorKind::BadData,
         "only one of {} and the training set holds bytes, which are divided by 255. Save both "
         "with one type.",
         path);
  }
  if (test.feature_names.empty() || train.feature_names.empty()) return;

  std::multimap<std::string, std::size_t> unmatched;
  for (std::size_t column = 0; column < matrix.columns; ++column) {
    unmatched.emplace(lower_case(test.feature_names[column]), column);
  }
  std::vector<std::size_t> sources;
  for (const std::string& name : train.feature_names) {
    const auto match = unmatched.lower_bound(lower_case(name));
    if (match == unmatched.end() || match->first != lower_case(name)) {
      fail(ErrorKind::BadData, "{} lacks the training set's column {}. It has {}.", path,
           excerpt(name), list_some(test.feature_names));
    }
    sources.push_back(match->second);
    unmatched.erase(match);
  }
  if (std::ranges::is_sorted(sources)) return;
  std::vector<float> original(matrix.columns);
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    const std::span<float> values =
        matrix.view().slice(row * matrix.columns, matrix.columns).as<float>();
    std::ranges::copy(values, original.begin());
    std::ranges::transform(sources, values.begin(),
                           [&](std::size_t from) { return original[from]; });
  }
}

Splits read_splits(const std::string& path, const ReadOptions& options) {
  FolderFiles files = is_folder(path) ? find_splits(path) : FolderFiles{path, ""};
  if (files.train.empty() && !files.test.empty()) {
    fail(ErrorKind::Io, "{} holds a test set, but no training set", path);
  }
  if (!options.test_data.empty()) files.test = options.test_data;
  if (is_folder(files.test)) {
    const FolderFiles others = find_splits(files.test);
    files.test = others.test.empty() ? others.train : others.test;
  }
  if (files.test.empty() && !options.test_label.empty()) {
    refuse("there is no test data for the labels in {}", options.test_label);
  }

  Splits splits;
  const Table train = read_table(files.train, options, nullptr, splits.notes);
  const std::vector<std::string> classes = train.labels.find_classes(splits.notes);
  splits.train = {train.features, train.labels.number(classes), classes};
  if (std::ranges::adjacent_find(splits.train.labels, std::not_equal_to()) ==
      splits.train.labels.end()) {
    splits.notes.push_back(files.train +
                           ": all rows have the same label, so there is nothing to learn.");
  }
  if (options.standardize) standardize(splits.train);
  if (!files.test.empty()) {
    Table test = read_table(files.test, options, &train, splits.notes);
    align(test, train, files.test);
    splits.test = {test.features, test.labels.number(classes), classes, splits.train.mean,
                   splits.train.deviation};
  }
  return splits;
}

void broadcast(const Communicator& world, Samples& samples, const CallOptions& call) {
  Matrix& matrix = samples.features;
  std::array<std::size_t, 4> sizes = {matrix.rows, matrix.columns,
                                      static_cast<std::size_t>(matrix.dtype), samples.mean.size()};
  world.broadcast(sizes, 0, call);
  DeferredFailure failure;
  failure.attempt([&] {
    if (world.is_main()) return;
    const auto [rows, columns, dtype, statistics] = sizes;
    matrix = make_matrix(rows, columns, static_cast<DType>(dtype));
    samples.labels.resize(rows);
    samples.mean.resize(statistics);
    samples.deviation.resize(statistics);
  });
  failure.share(world, call);
  for (const View part :
       {matrix.view(), View(samples.labels), View(samples.mean), View(samples.deviation)}) {
    world.broadcast(part, 0, call);
  }
  samples.classes = broadcast_strings(world, samples.classes, call);
}

DataSplits publish(Splits splits) {
  DataSplits result{.train = LabelledData(std::make_shared<Samples>(std::move(splits.train))),
                    .notes = std::move(splits.notes)};
  if (splits.test) result.test.emplace(std::make_shared<Samples>(std::move(*splits.test)));
  return result;
}

}  // namespace

DataSplits read_data(const std::string& path, const ReadOptions& options) {
  return publish(read_splits(path, options));
}

DataSplits read_data(const Communicator& world, const std::string& path, const ReadOptions& options,
                     CallSite site) {
  const CallOptions call = call_for("read_data", site);
  Splits splits;
  on_main(world, [&] { splits = read_splits(path, options); }, site);
  broadcast(world, splits.train, call);
  if (any(world, splits.test.has_value(), call)) {
    broadcast(world, splits.test ? *splits.test : splits.test.emplace(), call);
  }
  splits.notes = broadcast_strings(world, splits.notes, call);
  return publish(std::move(splits));
}

}  // namespace tutti
