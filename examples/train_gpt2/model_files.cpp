#include "examples/train_gpt2/model_files.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include <tutti/helpers.h>
#include <tutti/nn/checkpoint.h>

#include "examples/train_gpt2/json.h"
#include "examples/train_gpt2/weight_files.h"

namespace fs = std::filesystem;

namespace {

constexpr const char* kConfigFile = "config.json";
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

std::string read_text(const std::string& path) {
  constexpr std::uintmax_t kLargest = std::uintmax_t{256} << 20;
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (!error && size > kLargest) error = std::make_error_code(std::errc::file_too_large);
  if (error) throw std::runtime_error(fmt::format("cannot read {}: {}", path, error.message()));
  std::string text(size, '\0');
  if (std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text))) return text;
  throw std::runtime_error(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
}

/// After a kill, `path` holds the old text or the new.
void write_text(const std::string& path, const std::string& text) {
  const std::string partial = path + ".partial";
  std::ofstream file(partial, std::ios::binary);
  file << text;
  file.close();
  if (file && std::rename(partial.c_str(), path.c_str()) == 0) return;
  throw std::runtime_error(fmt::format("cannot write {}: {}", path, std::strerror(errno)));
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

std::string read_config(const std::string& path) {
  if (!fs::exists(path)) {
    throw std::runtime_error(fmt::format("{} does not exist. Give a folder that holds {} and {}.",
                                         path, kConfigFile, kWeightsFile));
  }
  const bool is_folder = fs::is_directory(path);
  const std::string file = is_folder ? (fs::path(path) / kConfigFile).string() : path;
  std::string text = is_folder ? read_text(file) : config_in_checkpoint(file);
  parse_config(text, file);
  return text;
}

Fill stored_weights(const std::string& path, const Config& config) {
  const bool is_folder = fs::is_directory(path);
  const auto files = std::make_shared<const WeightFiles>(
      is_folder ? weight_files_in(path) : std::vector{path}, config, path, !is_folder);
  return [files](const std::string& name, std::span<float> values) { files->read(name, values); };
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
  weights_.check_writable(fs::path(path_) / kWeightsFile);
}

void ModelFolder::save(const std::string& config, const std::string& origin) const {
  const fs::path folder = path_;
  weights_.save(folder / kWeightsFile, {.require_finite = true});
  tutti::on_main(world_, [&] {
    write_text(folder / kConfigFile, config_for_output(config));
    if (!fs::is_directory(origin)) return;
    for (const char* name :
         {"added_tokens.json", "generation_config.json", "merges.txt", "special_tokens_map.json",
          "tokenizer.json", "tokenizer_config.json", "vocab.json"}) {
      const fs::path original = fs::path(origin) / name;
      if (fs::is_regular_file(original)) write_text(folder / name, read_text(original));
    }
  });
}
