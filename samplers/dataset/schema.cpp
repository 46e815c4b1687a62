#include "samplers/dataset/schema.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/base/fail.h"
#include "samplers/formats/text.h"

namespace tutti::detail {
namespace {

/// For each of the schema's features, its column in `table`. Empty unless both have names.
std::vector<std::size_t> find_sources(const Table& table, const DataSchema& schema,
                                      const std::string& path) {
  if (table.feature_names.empty()) return {};
  std::multimap<std::string, std::size_t> unmatched;
  for (std::size_t column = 0; column < table.feature_names.size(); ++column) {
    unmatched.emplace(lower_case(table.feature_names[column]), column);
  }
  std::vector<std::size_t> sources;
  for (const std::string& name : schema.feature_names) {
    const auto match = unmatched.lower_bound(lower_case(name));
    if (match == unmatched.end() || match->first != lower_case(name)) {
      fail(ErrorKind::BadData, "{} lacks the training set's column {}. It has {}.", path,
           excerpt(name), list_some(table.feature_names));
    }
    sources.push_back(match->second);
    unmatched.erase(match);
  }
  return sources;
}

}  // namespace

DataSchema schema_of(const Table& table, Notes& notes) {
  return {.features = table.features.columns,
          .classes = table.labels.find_classes(notes),
          .feature_names = table.feature_names,
          .label_name = table.label_name,
          .from_bytes = table.features.dtype == DType::UInt8,
          .label_position = table.label_position};
}

void check_schema(const DataSchema& schema) {
  if (schema.features == 0 || schema.classes.empty()) refuse("a schema needs features and classes");
  if (std::set(schema.classes.begin(), schema.classes.end()).size() < schema.classes.size()) {
    refuse("the schema names a class twice: {}", list_some(schema.classes));
  }
  const auto fits = [&](std::size_t count) { return count == 0 || count == schema.features; };
  if (!fits(schema.feature_names.size()) || !fits(schema.mean.size()) ||
      schema.deviation.size() != schema.mean.size()) {
    refuse("the schema has {} features, but {} names, {} means and {} deviations", schema.features,
           schema.feature_names.size(), schema.mean.size(), schema.deviation.size());
  }
  if (schema.label_position > schema.features) {
    refuse("the schema puts its labels after {} of {} features", *schema.label_position,
           schema.features);
  }
  for (std::size_t column = 0; column < schema.mean.size(); ++column) {
    const float deviation = schema.deviation[column];
    if (std::isfinite(schema.mean[column]) && std::isfinite(deviation) && deviation > 0) continue;
    refuse("the schema's feature {} cannot have the mean {} and the deviation {}", column + 1,
           schema.mean[column], deviation);
  }
}

void align(Table& table, const DataSchema& schema, const std::string& path) {
  const Matrix& matrix = table.features;
  const std::vector<std::size_t> sources = find_sources(table, schema, path);
  if (matrix.columns != schema.features) {
    fail(ErrorKind::BadData, "{} has {} features, but the training set has {}", path,
         matrix.columns, schema.features);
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

void check_scale(const Matrix& features, const DataSchema& schema, const std::string& path,
                 Notes& notes) {
  const bool holds_bytes = features.dtype == DType::UInt8;
  if (schema.from_bytes.value_or(holds_bytes) == holds_bytes) return;
  if (holds_bytes) {
    notes.push_back(path + " holds bytes, which are divided by 255, and the training set did not.");
    return;
  }
  const std::span<float> values = features.view().as<float>();
  const float largest = *std::ranges::max_element(values);
  if (largest < 2) return;
  fail(ErrorKind::BadData,
       "{} holds numbers up to {}, but the training set held bytes, which are divided by 255. "
       "Divide them too, or save them as uint8.",
       path, largest);
}

}  // namespace tutti::detail
