#include "examples/train_gpt2/model_files.h"

#include <array>
#include <filesystem>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include <tutti/helpers.h>
#include <tutti/nn/checkpoint.h>

#include "core/base/atomic_file.h"
#include "core/base/file.h"
#include "examples/train_gpt2/json.h"
#include "examples/train_gpt2/weight_files.h"

namespace fs = std::filesystem;

namespace {

constexpr const char* kConfigFile = "config.json";
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr std::array kTokenizerFiles = {
    "added_tokens.json", "generation_config.json", "merges.txt", "special_tokens_map.json",
    "tokenizer.json",    "tokenizer_config.json",  "vocab.json"};

std::string read_text(const std::string& path) {
  constexpr std::uint64_t kLargest = std::uint64_t{256} << 20;
  const tutti::detail::InputFile file(path);
  if (file.size() > kLargest) {
    throw std::runtime_error(
        path + " has over 256 MiB, so it is not what its name says. Download it again.");
  }
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

/// A write would follow the link, into another model or into Hugging Face's cache.
void remove_link(const fs::path& path) {
  if (fs::is_symlink(path)) fs::remove(path);
}

void write_text(const fs::path& path, const std::string& text) {
  remove_link(path);
  tutti::detail::AtomicFile file(path);
  file.write(0, std::as_bytes(std::span(text)));
  file.commit();
}

bool has_file(const fs::path& folder, const char* name) {
  return fs::is_directory(folder) && fs::is_regular_file(folder / name);
}

std::vector<std::string> weight_files_in(const fs::path& folder) {
  if (fs::exists(folder / kWeightsFile)) return {folder / kWeightsFile};
  if (!fs::exists(folder / kIndexFile)) {
    throw std::runtime_error(fmt::format(
        "{} has neither {} nor {}. Download those, or convert the model with save_pretrained.",
        folder.string(), kWeightsFile, kIndexFile));
  }
  std::vector<std::string> paths;
  for (const std::string& name : parse_index(read_text(folder / kIndexFile), folder / kIndexFile)) {
    paths.push_back(folder / name);
  }
  return paths;
}

std::string config_in_checkpoint(const std::string& path) {
  const tutti::SafetensorsFile file(path);
  if (file.metadata().contains(kConfigKey)) return file.metadata().at(kConfigKey);
  throw std::runtime_error(fmt::format(
      "{} is no checkpoint of train_gpt2. To start from a model, give --init the folder that holds "
      "its {}.",
      path, kConfigFile));
}

}  // namespace

StoredConfig read_config(const std::string& path) {
  if (!fs::exists(path)) {
    throw std::runtime_error(fmt::format("{} does not exist. Give a folder that holds {} and {}.",
                                         path, kConfigFile, kWeightsFile));
  }
  const bool is_folder = fs::is_directory(path);
  const std::string file = is_folder ? (fs::path(path) / kConfigFile).string() : path;
  std::string text = is_folder ? read_text(file) : config_in_checkpoint(file);
  return {parse_config(text, file), std::move(text)};
}

Fill stored_weights(const std::string& path, const Config& config) {
  const bool is_folder = fs::is_directory(path);
  const auto files = std::make_shared<const WeightFiles>(
      is_folder ? weight_files_in(path) : std::vector{path}, config, path, !is_folder);
  return [files](const std::string& name, std::span<float> values) { files->read(name, values); };
}

bool would_replace(const std::string& output, const std::string& origin) {
  if (!fs::is_directory(output) || !fs::is_directory(origin)) return false;
  // The files of `origin` may be links into `output`.
  return fs::equivalent(output, origin) || fs::weakly_canonical(fs::path(origin) / kWeightsFile) ==
                                               fs::canonical(output) / kWeightsFile;
}

std::vector<std::string> leftovers_in(const std::string& output, const std::string& origin) {
  std::vector<std::string> names;
  if (has_file(output, kIndexFile)) names.emplace_back(kIndexFile);
  for (const char* name : kTokenizerFiles) {
    if (has_file(output, name) && !has_file(origin, name)) names.emplace_back(name);
  }
  return names;
}

ModelFolder::ModelFolder(const tutti::Communicator& world, const tutti::nn::Module& model,
                         std::string path)
    : world_(world), weights_(world), path_(std::move(path)) {
  weights_.add("", model);
  tutti::on_main(world_, [&] {
    std::error_code error;
    fs::create_directories(path_, error);
    if (!error) return;
    throw std::runtime_error(fmt::format("cannot make the folder {}: {}", path_, error.message()));
  });
  fs::path file = fs::path(path_) / kWeightsFile;
  // A link will be replaced, so where it leads does not matter.
  if (std::error_code error; fs::is_symlink(file, error)) file += ".new";
  weights_.check_writable(file);
}

void ModelFolder::save(const std::string& config, const std::string& origin) const {
  const fs::path folder = path_;
  tutti::on_main(world_, [&] { remove_link(folder / kWeightsFile); });
  weights_.save(folder / kWeightsFile, {.require_finite = true});
  tutti::on_main(world_, [&] {
    write_text(folder / kConfigFile, config_for_output(config));
    for (const char* name : kTokenizerFiles) {
      if (has_file(origin, name)) write_text(folder / name, read_text(fs::path(origin) / name));
    }
  });
}
