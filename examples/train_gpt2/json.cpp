#include "examples/train_gpt2/json.h"

#include <algorithm>
#include <stdexcept>
#include <utility>
#include <vector>

#include "examples/trainer/json_line.h"

namespace {

Json parse_object(const std::string& text, const std::string& path) {
  // The library copies and prints by recursion.
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > 32) throw std::runtime_error(path + " is nested too deeply to describe a model");
    return true;
  };
  try {
    Json object = Json::parse(text, limit_depth);
    if (!object.is_object()) throw std::runtime_error(path + " must hold one JSON object");
    return object;
  } catch (const Json::exception& error) {
    throw std::runtime_error(
        fmt::format("{} is not JSON in UTF-8. Correct it, or fetch it again: {}", path,
                    to_valid_utf8(error.what())));
  }
}

[[noreturn]] void refuse_value(const Json& object, const std::string& key, const std::string& path,
                               const std::string& wanted) {
  throw std::runtime_error(fmt::format("{} has \"{}\": {:.60}, but train_gpt2 supports only {}",
                                       path, key, object.at(key).dump(-1, ' ', true), wanted));
}

/// The settings that would change the arithmetic, with the values that `Gpt2` computes.
void check_supported(const Json& object, const std::string& path) {
  const std::vector<std::pair<std::string, Json>> supported = {
      {"model_type", Json::array({"gpt2"})},
      {"activation_function", Json::array({"gelu_new", "gelu_pytorch_tanh", "gelu_fast"})},
      {"scale_attn_weights", Json::array({true})},
      {"scale_attn_by_inverse_layer_idx", Json::array({false})},
      {"add_cross_attention", Json::array({false})},
      {"tie_word_embeddings", Json::array({true})},
      {"pruned_heads", Json::array({Json::object()})},
      {"quantization_config", Json::array({Json()})},
      {"auto_map", Json::array({Json()})}};
  for (const auto& [key, values] : supported) {
    if (!object.contains(key) || std::count(values.begin(), values.end(), object.at(key)) > 0)
      continue;
    const std::string list = on_one_line(values);
    refuse_value(object, key, path, list.substr(1, list.size() - 2));
  }
}

}  // namespace

Config parse_config(const std::string& text, const std::string& path) {
  const Json object = parse_object(text, path);
  check_supported(object, path);

  // transformers knows some sizes under two names, of which the later one wins.
  const auto read = [&](std::int64_t& size, std::initializer_list<const char*> keys,
                        std::int64_t most = Config::kLargestSize) {
    for (const char* key : keys) {
      if (!object.contains(key)) continue;
      const Json& value = object.at(key);
      if (!value.is_number_integer() || value < 1 || value > most) {
        refuse_value(object, key, path, fmt::format("whole numbers from 1 to {}", most));
      }
      size = value.get<std::int64_t>();
    }
  };
  Config config;
  read(config.layers, {"n_layer", "num_hidden_layers"}, Config::kMostLayers);
  read(config.heads, {"n_head", "num_attention_heads"});
  read(config.width, {"n_embd", "hidden_size"});
  read(config.vocab, {"vocab_size"});
  read(config.positions, {"n_positions", "max_position_embeddings"});
  config.inner = 4 * config.width;
  if (!object.value("n_inner", Json()).is_null()) read(config.inner, {"n_inner"});
  if (config.width % config.heads != 0) {
    throw std::runtime_error(fmt::format("{}: n_embd, {}, must be a multiple of n_head, {}", path,
                                         config.width, config.heads));
  }
  const Json eps = object.value("layer_norm_epsilon", Json(config.eps));
  if (!eps.is_number() || eps < 0 || eps > 1) {
    refuse_value(object, "layer_norm_epsilon", path, "numbers from 0 to 1");
  }
  config.eps = eps.get<double>();
  return config;
}

std::string to_json(const Config& config) {
  // By default transformers takes GPT-2's end of text, which another vocabulary does not have.
  const Json end_of_text = config.vocab == Config().vocab ? Json(config.vocab - 1) : Json();
  return on_one_line({{"model_type", "gpt2"},
                      {"activation_function", "gelu_new"},
                      {"n_layer", config.layers},
                      {"n_head", config.heads},
                      {"n_embd", config.width},
                      {"vocab_size", config.vocab},
                      {"n_positions", config.positions},
                      {"layer_norm_epsilon", config.eps},
                      {"bos_token_id", end_of_text},
                      {"eos_token_id", end_of_text}});
}

std::string config_for_output(const std::string& text) {
  Json object = Json::parse(text);
  object["model_type"] = "gpt2";
  object["architectures"] = Json::array({"GPT2LMHeadModel"});
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (object.contains(key)) object[key] = "float32";
  }
  return object.dump(2) + '\n';
}

std::set<std::string> parse_index(const std::string& text, const std::string& path) {
  const Json map = parse_object(text, path).value("weight_map", Json());
  if (!map.is_object() || map.empty()) {
    throw std::runtime_error(path + " has no \"weight_map\", which names each tensor's file");
  }
  std::set<std::string> files;
  for (const auto& [tensor, file] : map.items()) {
    if (!file.is_string() || file.get<std::string>().find('/') != std::string::npos) {
      refuse_value(map, tensor, path, "names of files in the same folder");
    }
    files.insert(file.get<std::string>());
  }
  return files;
}

std::string to_json(const StepRow& row, int world_size, const std::string& backend) {
  Json object = {{"step", row.step},
                 {"loss", shortened("{:.9g}", row.loss)},
                 {"tokens_per_s", shortened("{:.1f}", row.tokens_per_s)},
                 {"world_size", world_size},
                 {"backend", backend}};
  if (row.validation_loss) object["validation_loss"] = shortened("{:.9g}", *row.validation_loss);
  return on_one_line(object);
}

std::string to_valid_utf8(const std::string& bytes) {
  return Json::parse(on_one_line(Json(bytes))).get<std::string>();
}
