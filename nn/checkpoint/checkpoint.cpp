#include <tutti/nn/checkpoint.h>

#include "nn/modules/module_state.h"
#include "nn/optim/optimizer_state.h"
#include "nn/tensor/parameter_store.h"

namespace tutti::nn {
namespace {

std::vector<CheckpointEntry> entries_of(const std::vector<StateEntry>& state) {
  std::vector<CheckpointEntry> entries;
  entries.reserve(state.size());
  for (const StateEntry& entry : state) {
    const auto get = [read = entry.read](View output) {
      const Tensor whole = read();  // Collective, though only rank 0 has use for it.
      if (output.count() > 0) whole.copy_to(output);
    };
    const auto set = [write = entry.write, shape = entry.shape](ConstView value) {
      // Borrowed, so that no copy as large as the tensor stays in the cache of tensors' memory.
      write(borrow({const_cast<void*>(value.data()), value.count(), value.dtype()}, shape));
    };
    entries.push_back({.info = {entry.name, entry.dtype, entry.shape}, .get = get, .set = set});
  }
  return entries;
}

/// Two tensors that each cover the same storage are tied too, as `x` and `x.detach()` are.
const void* identity_of(const Tensor& tensor) {
  const detail::TensorState& state = detail::state_of(tensor);
  if (detail::fills_storage(tensor)) return state.storage.get();
  return &state;
}

Checkpoint weights_of(const Communicator& world, const Module& model) {
  Checkpoint checkpoint(world);
  checkpoint.add("", model);
  return checkpoint;
}

}  // namespace

std::vector<CheckpointEntry> checkpoint_entries(const Module& model) {
  std::vector<CheckpointEntry> entries = entries_of(model.state());
  const std::vector<NamedTensor> tensors = detail::state_tensors(model);
  for (std::size_t index = 0; index < entries.size(); ++index) {
    entries[index].identity = identity_of(tensors[index].tensor);
  }
  return entries;
}

std::vector<CheckpointEntry> checkpoint_entries(const Scheduler& scheduler) {
  detail::OptimizerState& state = detail::Access::state(scheduler);
  std::vector<CheckpointEntry> entries = entries_of(detail::scheduler_entries(state));
  // Not before the end: a schedule may look at other things that are loaded, such as a sampler.
  entries.front().on_loaded = [&state] {
    state.resume_schedule();
    state.forget_loaded_rates();
  };
  return entries;
}

std::vector<CheckpointEntry> checkpoint_entries(const Optimizer& optimizer, const Module& model) {
  std::vector<CheckpointEntry> entries = entries_of(optimizer.state(model));
  if (entries.empty()) return entries;
  entries.front().settings = detail::optimizer_settings(*detail::Access::state(optimizer), model);
  return entries;
}

std::vector<CheckpointEntry> checkpoint_entries(const Tensor& tensor) {
  const auto write = [tensor](const Tensor& value) { detail::write_whole(tensor, value); };
  std::vector<CheckpointEntry> entries = entries_of(
      {{"", tensor.dtype(), tensor.shape(), [tensor] { return tensor.whole(); }, write}});
  entries.front().identity = identity_of(tensor);
  return entries;
}

Checkpoint make_checkpoint(const Communicator& world, Module& model, Optimizer& optimizer) {
  Checkpoint checkpoint = weights_of(world, model);
  checkpoint.add_entries("optimizer",
                         [&optimizer, &model] { return checkpoint_entries(optimizer, model); });
  checkpoint.add_random_state();
  return checkpoint;
}

void save_weights(const Communicator& world, const Module& model, const std::string& path,
                  const SaveOptions& options) {
  weights_of(world, model).save(path, options);
}

void load_weights(const Communicator& world, Module& model, const std::string& path,
                  const LoadOptions& options) {
  weights_of(world, model).load(path, options);
}

}  // namespace tutti::nn
