// Models on disk: folders as transformers reads and writes them, and this program's checkpoints.
#pragma once

#include <string>
#include <vector>

#include <tutti/checkpoint.h>

#include "examples/train_gpt2/model.h"

/// The key of a checkpoint's metadata that holds the text of config.json.
inline constexpr const char* kConfigKey = "config";
/// And that which holds the flags with which its run began.
inline constexpr const char* kSettingsKey = "settings";

struct StoredConfig {
  Config config = {};
  /// All of config.json, with the keys that only transformers reads.
  std::string text = {};
};

// `path` is a folder or a checkpoint.

StoredConfig read_config(const std::string& path);
/// Checks the files now, and reads each tensor only when it is asked for.
Fill stored_weights(const std::string& path, const Config& config);

/// Whether a model that is written to the folder `output` takes the place of that in `origin`.
bool would_replace(const std::string& output, const std::string& origin);
/// The tokenizer's files and the index that `output` would keep of an earlier model.
std::vector<std::string> leftovers_in(const std::string& output, const std::string& origin);

/// The folder for a trained model. Its calls are collective, and only rank 0 writes.
class ModelFolder {
 public:
  /// Makes the folder, and throws now if the model could not be written there later.
  ModelFolder(const tutti::Communicator& world, const tutti::nn::Module& model, std::string path);

  /// Also copies the tokenizer's files, if the folder `origin` has any. Links are replaced, not
  /// followed.
  void save(const std::string& config, const std::string& origin) const;

 private:
  tutti::Communicator world_;
  tutti::Checkpoint weights_;
  std::string path_;
};
