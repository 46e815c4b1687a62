#include "examples/train_gpt2/weight_files.h"

#include <set>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

WeightFiles::WeightFiles(const std::vector<std::string>& paths, const Config& config,
                         std::string source, bool is_checkpoint)
    : source_(std::move(source)) {
  for (const std::string& path : paths) add(path);
  tie_output_layer();
  check_against(config, is_checkpoint);
}

void WeightFiles::read(const std::string& name, std::span<float> values) const {
  const Stored& stored = tensors_.at(name);
  stored.file.read(stored.info.name, values);
}

void WeightFiles::add(const std::string& path) {
  constexpr std::string_view kPrefix = "transformer.";
  const tutti::SafetensorsFile file(path);
  for (const tutti::TensorInfo& info : file.tensors()) {
    // Older files hold each block's causal mask.
    if (info.name.ends_with(".attn.bias") || info.name.ends_with(".attn.masked_bias")) continue;
    const std::string name = info.name.substr(info.name.starts_with(kPrefix) ? kPrefix.size() : 0);
    if (!tensors_.emplace(name, Stored{file, info}).second) {
      throw std::runtime_error(
          fmt::format("{} holds \"{}\" twice. Save the model again.", source_, name));
    }
  }
}

/// The output layer is the table of tokens. A file may hold it under either name, or both.
void WeightFiles::tie_output_layer() {
  const auto head = tensors_.extract("lm_head.weight");
  if (head.empty()) return;
  const auto [table, is_new] = tensors_.emplace("wte.weight", head.mapped());
  const auto values = [](const Stored& stored) {
    return stored.file.read<float>(stored.info.name);
  };
  if (is_new || values(table->second) == values(head.mapped())) return;
  throw std::runtime_error(source_ +
                           " has an \"lm_head.weight\" that differs from \"wte.weight\", but "
                           "train_gpt2 supports only models that tie the two");
}

void WeightFiles::check_against(const Config& config, bool allows_extra) const {
  const auto refuse = [&](const std::string& fault) {
    throw std::runtime_error(
        fmt::format("{} {}. Check that its config and its weights are of the same GPT-2 model.",
                    source_, fault));
  };
  // Its parameters are never used, so they take no memory.
  const Gpt2 model(config, [](const std::string& /*name*/, std::span<float> /*values*/) {});
  std::set<std::string> used;
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (!tensors_.contains(name)) refuse(fmt::format("lacks the tensor \"{}\"", name));
    const tutti::TensorInfo& info = tensors_.at(name).info;
    if (info.shape != parameter.shape()) {
      refuse(fmt::format("has \"{}\" in the shape {}, but its config asks for {}", name, info.shape,
                         parameter.shape()));
    }
    if (!info.unsupported_type.empty() || !tutti::is_float(info.dtype)) {
      throw std::runtime_error(fmt::format(
          "{} has \"{}\" as {}. Save the model as float32, float16 or bfloat16.", source_, name,
          info.unsupported_type.empty() ? to_string(info.dtype) : info.unsupported_type));
    }
    used.insert(name);
  }
  for (const auto& [name, stored] : tensors_) {
    if (allows_extra || used.contains(name)) continue;
    refuse(fmt::format("has the tensor \"{}\", for which its config has no place", name));
  }
}
