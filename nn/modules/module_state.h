// What lies behind a Module.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tutti/nn/module.h>

#include "nn/tensor/state.h"

namespace tutti::nn::detail {

using Forward = std::function<Tensor()>;

/// Declared by a layer whose output for one sample depends, in training, on the rest of the batch.
struct BatchStatistics {
  /// Its type's name, for messages.
  const char* layer;
  /// Whether it takes the other ranks' batches in, by collective calls of its own.
  bool is_synchronised;
};

struct ModuleState {
  struct Child {
    std::string name;
    std::shared_ptr<Module> module;
  };

  // Deques, since modules keep references to their elements.
  std::deque<NamedTensor> parameters;
  std::deque<NamedTensor> buffers;
  std::vector<Child> children;
  bool training = true;
  std::optional<BatchStatistics> batch_statistics;
  /// Set by a wrapper, to run the forward pass within its own work.
  std::function<Tensor(const Forward&)> around_forward;
  /// Whether that is running: a call from inside it goes straight through.
  bool is_inside = false;
};

/// "heads.0" and "bias" give "heads.0.bias". Either may be empty.
std::string join_names(const std::string& prefix, const std::string& name);

/// The tensors behind `Module::state`, in its order.
std::vector<NamedTensor> state_tensors(const Module& module);

/// Refuses a `value` that does not have the shape of the entry `name`.
void check_entry_shape(const std::string& name, const Shape& shape, const Tensor& value);

}  // namespace tutti::nn::detail
