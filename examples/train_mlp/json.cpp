#include "examples/train_mlp/json.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace {

using Json = nlohmann::ordered_json;

/// The library puts a space after a colon only when it also breaks lines, so these are joined.
std::string on_one_line(const Json& value) {
  std::string text = value.dump(0, ' ', false, Json::error_handler_t::replace);
  for (auto at = text.find(",\n"); at != text.npos; at = text.find(",\n", at)) text[++at] = ' ';
  std::erase(text, '\n');
  return text;
}

/// The library would print every digit of a double, so `number` is rounded as `format` says first.
double shortened(const char* format, auto number) {
  return std::stod(fmt::format(fmt::runtime(format), number));
}

}  // namespace

std::string to_json(const EpochRow& row) {
  return on_one_line({{"epoch", row.epoch},
                      {"loss", shortened("{:.7g}", row.loss)},
                      {"test_accuracy", row.test_accuracy ? Json(*row.test_accuracy) : Json()},
                      {"samples_per_s", shortened("{:.1f}", row.samples_per_s)},
                      {"world_size", row.world_size},
                      {"backend", row.backend}});
}

std::string to_json(const std::vector<std::string>& texts) { return on_one_line(texts); }

std::string to_json(const std::vector<float>& numbers) {
  Json list = Json::array();
  for (const float number : numbers) list.push_back(shortened("{}", number));
  return on_one_line(list);
}
