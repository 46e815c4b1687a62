#include <algorithm>
#include <array>

#include <tutti/data.h>
#include <tutti/helpers.h>

#include "core/agreement/share.h"
#include "core/base/fail.h"
#include "samplers/dataset/folder.h"
#include "samplers/dataset/samples.h"
#include "samplers/dataset/schema.h"
#include "samplers/formats/array.h"
#include "samplers/formats/columns.h"
#include "samplers/formats/numbers.h"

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

/// For `split_array`.
std::string label_column(const ReadOptions& options) {
  if (const auto position = inner_label_position(options)) return std::to_string(*position + 1);
  return parse_integer(options.label) ? options.label : "";
}

/// An array of rows to classify, which may still have its column of labels.
Table read_unlabelled_array(Input& input, const ReadOptions& options, Notes& notes) {
  const Array array = read_array(input);
  if (array.shape.size() != 2 || array.shape.back() != options.schema->features + 1) {
    return unlabelled_array(array);
  }
  return split_array(array, label_column(options), notes);
}

Table read_table(const std::string& path, const ReadOptions& options, Purpose purpose,
                 Notes& notes) {
  const bool is_test = purpose == Purpose::Test;
  Input input(path);
  if (input.start().starts_with("PK\3\4")) {
    fail(ErrorKind::BadData,
         "{} is a zip archive, such as .xlsx or .npz. Save the sheet as CSV, or unzip the arrays.",
         path);
  }
  if (!is_array(input)) {
    if (is_test && !options.test_label.empty()) {
      refuse("{} is a table, so its labels are in a column and not in {}", path,
             options.test_label);
    }
    return read_delimited(input, options, purpose, notes);
  }
  if (purpose == Purpose::Prediction) return read_unlabelled_array(input, options, notes);

  if (!options.ignore.empty())
    refuse("{} is an array, and only a table's columns can be ignored", path);
  std::string label_path = is_test                       ? options.test_label
                           : names_a_file(options.label) ? options.label
                                                         : "";
  if (label_path.empty() && !parse_integer(options.label)) {
    label_path = find_label_file(path);
    if (!label_path.empty() && is_npy(input)) {
      notes.push_back(fmt::format("{}: the labels are in {}.", path, label_path));
    }
    if (label_path.empty() && (is_idx(input) || names_a_file(options.label))) {
      refuse("no file of labels pairs with {}. Set the {} option to one.", path,
             is_test ? "test label" : "label");
    }
  }
  if (label_path.empty()) return split_array(read_array(input), label_column(options), notes);
  Input label_input(label_path);
  const Array labels = read_array(label_input);
  return pair_arrays(read_array(input), labels, options.encoding, notes);
}

Samples read_test_set(const std::string& path, ReadOptions options, const Table& train,
                      const DataSchema& schema, Notes& notes) {
  options.schema = schema;
  Table test = read_table(path, options, Purpose::Test, notes);
  align(test, schema, path);
  if (test.features.dtype != train.features.dtype) {
    fail(ErrorKind::BadData,
         "only one of {} and the training set holds bytes, which are divided by 255. Save both "
         "with one type.",
         path);
  }
  try {
    return {test.features, test.labels.number(schema.classes), schema};
  } catch (const Error&) {
    train.labels.refuse_a_quantity();  // That would be why the labels are new.
    throw;
  }
}

Splits read_splits(const std::string& path, ReadOptions options) {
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
  if (options.schema) {
    check_schema(*options.schema);
    if (!options.label.empty()) options.schema->label_name.clear();
  }

  Splits splits;
  Table train = read_table(files.train, options, Purpose::Training, splits.notes);
  DataSchema schema;
  if (options.schema) {
    schema = *options.schema;
    if (!train.label_name.empty()) schema.label_name = train.label_name;
    if (!schema.label_position) schema.label_position = train.label_position;
    align(train, schema, files.train);
    check_scale(train.features, schema, files.train, splits.notes);
  } else {
    // Whoever names the labels, or has a test set with the same ones, may well mean them.
    if (options.label.empty() && files.test.empty()) train.labels.refuse_a_quantity();
    schema = schema_of(train, splits.notes);
  }
  splits.train = {train.features, train.labels.number(schema.classes), schema};
  if (!options.schema) {
    const std::vector<std::uint32_t>& labels = splits.train.labels;
    if (std::ranges::adjacent_find(labels, std::not_equal_to()) == labels.end()) {
      splits.notes.push_back(files.train +
                             ": all rows have the same label, so there is nothing to learn.");
    }
    if (options.standardize) standardize(splits.train);
  }
  if (!files.test.empty()) {
    splits.test = read_test_set(files.test, options, train, splits.train.schema, splits.notes);
  }
  return splits;
}

Samples read_rows_to_classify(const std::string& path, const ReadOptions& options, Notes& notes) {
  if (!options.schema) refuse("unlabelled rows need the schema of the model's training set");
  const DataSchema& schema = *options.schema;
  check_schema(schema);
  Table table = read_table(path, options, Purpose::Prediction, notes);
  align(table, schema, path);
  check_scale(table.features, schema, path, notes);
  // One column too many was taken for the labels, which only its values can bear out.
  try {
    table.labels.number(schema.classes);
  } catch (const Error& error) {
    fail(ErrorKind::BadData,
         "{} has one column more than the {} features. Remove it, or name it in the ignore option. "
         "It holds no labels:\n{}",
         path, schema.features, cause_of(error));
  }
  return {.features = table.features, .schema = schema};
}

void broadcast(const Communicator& world, Samples& samples, const CallOptions& call) {
  Matrix& matrix = samples.features;
  DataSchema& schema = samples.schema;
  std::array<std::size_t, 9> facts = {matrix.rows,
                                      matrix.columns,
                                      static_cast<std::size_t>(matrix.dtype),
                                      samples.labels.size(),
                                      schema.mean.size(),
                                      schema.from_bytes.has_value(),
                                      schema.from_bytes.value_or(false),
                                      schema.label_position.has_value(),
                                      schema.label_position.value_or(0)};
  world.broadcast(facts, 0, call);
  DeferredFailure failure;
  failure.attempt([&] {
    if (world.is_main()) return;
    const auto [rows, columns, dtype, labels, statistics, knows_type, from_bytes, has_position,
                position] = facts;
    matrix = make_matrix(rows, columns, static_cast<DType>(dtype));
    samples.labels.resize(labels);
    schema.features = columns;
    schema.mean.resize(statistics);
    schema.deviation.resize(statistics);
    if (knows_type != 0) schema.from_bytes = from_bytes != 0;
    if (has_position != 0) schema.label_position = position;
  });
  failure.share(world, call);
  for (const View part :
       {matrix.view(), View(samples.labels), View(schema.mean), View(schema.deviation)}) {
    world.broadcast(part, 0, call);
  }
  schema.classes = broadcast_strings(world, schema.classes, call);
  schema.feature_names = broadcast_strings(world, schema.feature_names, call);
  schema.label_name = broadcast_strings(world, {schema.label_name}, call).front();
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

UnlabelledData read_unlabelled(const Communicator& world, const std::string& path,
                               const ReadOptions& options, CallSite site) {
  const CallOptions call = call_for("read_unlabelled", site);
  Samples samples;
  Notes notes;
  on_main(world, [&] { samples = read_rows_to_classify(path, options, notes); }, site);
  broadcast(world, samples, call);
  return {without_labels(std::move(samples)), broadcast_strings(world, notes, call)};
}

}  // namespace tutti
