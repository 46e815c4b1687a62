// Files of weights, and checkpoints, with what it takes to use them: the schema of their data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <tutti/checkpoint.h>
#include <tutti/data.h>
#include <tutti/nn/module.h>

#include "examples/train_mlp/flags.h"

/// The features, the hidden layers' widths and the classes.
using Widths = std::vector<std::int64_t>;

/// What is known of the file that a run starts from, before the model is made.
struct ModelFile {
  std::string path;
  bool is_checkpoint = false;
  /// Empty if it holds no such model as this program's.
  Widths widths;
  /// Other programs' files have none, and neither have early checkpoints.
  std::optional<tutti::DataSchema> schema;
};

/// Collective. The checkpoint that --resume finds, or else the file of --init.
std::optional<ModelFile> inspect_start(const tutti::Communicator& world, const Flags& flags);

/// The hidden ones are those of --hidden, or without it the file's.
Widths choose_widths(const tutti::DataSchema& schema, const Flags& flags,
                     const std::optional<ModelFile>& start);

/// Collective. Of a checkpoint it takes the weights alone.
void load_model(const tutti::Communicator& world, tutti::nn::Module& model, const Widths& widths,
                const ModelFile& file);

/// `texts` must outlive `checkpoint`.
void add_texts(tutti::Checkpoint& checkpoint, tutti::Metadata& texts);
