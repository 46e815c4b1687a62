// Models, optimizers and schedulers in checkpoints. They are stored as whole tensors under the
// plain module's names, so a file serves any wrapper, shard mode, device and rank count.
#pragma once

#include <string>
#include <vector>

#include <tutti/checkpoint.h>
#include <tutti/nn/module.h>
#include <tutti/nn/optim.h>

namespace tutti::nn {

/// Holds `model`, `optimizer` (as "optimizer/...") and the random state. Add the scheduler, the
/// sampler and your own values to it.
TUTTI_API Checkpoint make_checkpoint(const Communicator& world, Module& model,
                                     Optimizer& optimizer);

/// Collective. Parameters and buffers alone, as in PyTorch's `state_dict`.
TUTTI_API void save_weights(const Communicator& world, const Module& model, const std::string& path,
                            const SaveOptions& options = {});
/// Collective. Loads parameters and buffers from a safetensors file, as `Checkpoint::load` does.
TUTTI_API void load_weights(const Communicator& world, Module& model, const std::string& path,
                            const LoadOptions& options = {});

// These let `Checkpoint::add` take a module, a scheduler or a tensor.
TUTTI_API std::vector<CheckpointEntry> checkpoint_entries(const Module& model);
TUTTI_API std::vector<CheckpointEntry> checkpoint_entries(const Scheduler& scheduler);
TUTTI_API std::vector<CheckpointEntry> checkpoint_entries(const Tensor& tensor);
/// For `Checkpoint::add_entries`, as with a second optimizer. `model` gives the parameters' names.
TUTTI_API std::vector<CheckpointEntry> checkpoint_entries(const Optimizer& optimizer,
                                                          const Module& model);

}  // namespace tutti::nn
