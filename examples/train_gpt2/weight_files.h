#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include <tutti/safetensors.h>

#include "examples/train_gpt2/model.h"

/// The weights of a model in safetensors files, under the names of `Gpt2`'s parameters.
class WeightFiles {
 public:
  /// Throws unless `paths` hold the model of `config`. Only a checkpoint may hold more. `source`
  /// stands for all of them in messages.
  WeightFiles(const std::vector<std::string>& paths, const Config& config, std::string source,
              bool is_checkpoint);

  void read(const std::string& name, std::span<float> values) const;

 private:
  struct Stored {
    tutti::SafetensorsFile file;
    tutti::TensorInfo info;
  };

  void add(const std::string& path);
  void tie_output_layer();
  void check_against(const Config& config, bool allows_extra) const;

  std::string source_;
  std::map<std::string, Stored> tensors_;
};
