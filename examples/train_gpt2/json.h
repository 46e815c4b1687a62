// The JSON that the program reads and writes. A `path` is for messages.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "examples/train_gpt2/model.h"

/// Reads a config.json of transformers, and refuses one that asks for another model than `Gpt2`.
Config parse_config(const std::string& text, const std::string& path);
/// The config.json of a new model.
std::string to_json(const Config& config);
/// A valid config.json, changed to describe the file that this program writes.
std::string config_for_output(const std::string& text);

/// The files that a model.safetensors.index.json lists.
std::set<std::string> parse_index(const std::string& text, const std::string& path);

struct StepRow {
  std::int64_t step = 0;
  double loss = 0;
  double tokens_per_s = 0;
  std::optional<double> validation_loss = {};
};

std::string to_json(const StepRow& row, int world_size, const std::string& backend);

/// `bytes`, with U+FFFD for whatever is not UTF-8.
std::string to_valid_utf8(const std::string& bytes);
