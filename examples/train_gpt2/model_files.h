// Models on disk: folders as transformers reads and writes them, and this program's checkpoints.
#pragma once

#include <string>

#include <tutti/checkpoint.h>

#include "examples/train_gpt2/model.h"

/// The key of a checkpoint's metadata that holds the text of config.json.
inline constexpr const char* kConfigKey = "config";

// `path` is a folder or a checkpoint.

/// The text of a config.json that `parse_config` accepts.
std::string read_config(const std::string& path);
/// Checks the files now, and reads each tensor only when it is asked for.
Fill stored_weights(const std::string& path, const Config& config);

/// The folder for a trained model. Its calls are collective, and only rank 0 writes.
class ModelFolder {
 public:
  /// Makes the folder, and throws now if the model could not be written there later.
  ModelFolder(const tutti::Communicator& world, const tutti::nn::Module& model, std::string path);

  /// Also copies the tokenizer's files, if the folder `origin` has any.
  void save(const std::string& config, const std::string& origin) const;

 private:
  tutti::Communicator world_;
  tutti::Checkpoint weights_;
  std::string path_;
};
