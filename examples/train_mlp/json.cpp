#include "examples/train_mlp/json.h"

#include <stdexcept>

#include <fmt/format.h>

#include "examples/trainer/json_line.h"

namespace {

Json shortened_or_null(const char* format, std::optional<double> number) {
  return number ? Json(shortened(format, *number)) : Json();
}

Json list_of(const std::vector<float>& numbers) {
  Json list = Json::array();
  for (const float number : numbers) list.push_back(shortened("{}", number));
  return list;
}

}  // namespace

std::string to_json(const EpochRow& row) {
  const auto& [validation, test] = row.scores;
  Json object = {{"epoch", row.epoch ? Json(*row.epoch) : Json()},
                 {"loss", shortened_or_null("{:.7g}", row.loss)},
                 {"test_accuracy", test ? Json(test->accuracy) : Json()},
                 {"samples_per_s", shortened_or_null("{:.1f}", row.samples_per_s)},
                 {"world_size", row.world_size},
                 {"backend", row.backend}};
  if (test) object["test_loss"] = shortened("{:.7g}", test->loss);
  if (validation) {
    object["validation_accuracy"] = validation->accuracy;
    object["validation_loss"] = shortened("{:.7g}", validation->loss);
  }
  return on_one_line(object);
}

tutti::Metadata to_metadata(const tutti::DataSchema& schema) {
  tutti::Metadata metadata = {{"classes", on_one_line(schema.classes)}};
  if (!schema.mean.empty()) {
    metadata["mean"] = on_one_line(list_of(schema.mean));
    metadata["deviation"] = on_one_line(list_of(schema.deviation));
  }
  if (!schema.feature_names.empty()) metadata["feature_names"] = on_one_line(schema.feature_names);
  if (!schema.label_name.empty()) metadata["label_name"] = on_one_line(schema.label_name);
  if (schema.from_bytes) metadata["from_bytes"] = on_one_line(*schema.from_bytes);
  if (schema.label_position) metadata["label_position"] = on_one_line(*schema.label_position);
  return metadata;
}

std::optional<tutti::DataSchema> parse_schema(const tutti::Metadata& metadata, std::size_t features,
                                              const std::string& path) {
  // Another program may use this key for something else.
  if (!metadata.contains("classes") || !metadata.at("classes").starts_with('[')) return {};
  const auto read = [&](const std::string& key, auto& value) {
    try {
      if (metadata.contains(key)) Json::parse(metadata.at(key)).get_to(value);
    } catch (const Json::exception& error) {
      throw std::runtime_error(
          fmt::format("{} has faulty \"{}\" in its metadata: {}", path, key, error.what()));
    }
  };
  tutti::DataSchema schema{.features = features};
  std::vector<Json> classes;
  read("classes", classes);
  for (const Json& name : classes) {
    if (name.is_structured()) throw std::runtime_error(path + " has a class that is no name");
    schema.classes.push_back(name.is_string() ? name.get<std::string>() : name.dump());
  }
  read("mean", schema.mean);
  read("deviation", schema.deviation);
  read("feature_names", schema.feature_names);
  read("label_name", schema.label_name);
  if (metadata.contains("from_bytes")) read("from_bytes", schema.from_bytes.emplace());
  if (metadata.contains("label_position")) read("label_position", schema.label_position.emplace());
  return schema;
}

std::string to_json(const FileSummary& summary) {
  return on_one_line(Json::array({summary.widths, summary.is_checkpoint, summary.metadata}));
}

FileSummary parse_summary(const std::string& text) {
  const Json parts = Json::parse(text);
  return {parts[0].get<std::vector<std::int64_t>>(), parts[1].get<bool>(),
          parts[2].get<tutti::Metadata>()};
}

std::string to_json(const DataSummary& summary) {
  const auto& [name, schema, rows] = summary;
  return on_one_line(Json::array({name, schema.features, to_metadata(schema), rows}));
}

DataSummary parse_data_summary(const std::string& text) {
  const Json parts = Json::parse(text);
  const auto name = parts[0].get<std::string>();
  return {name,
          parse_schema(parts[2].get<tutti::Metadata>(), parts[1].get<std::size_t>(), name).value(),
          parts[3].get<std::array<std::size_t, 3>>()};
}
