#pragma once

#include <cstddef>
#include <cstdint>

#include <tutti/nn/tensor.h>

#include "nn/autograd/graph.h"

namespace tutti::nn::detail {

/// What autograd needs of a model that several ranks train together: where gradients go, and whom
/// to tell. Parameters are named by `TensorState::index`.
///
/// A pass calls it on the thread that called `backward`, and one pass runs at a time.
class GradientSink {
 public:
  virtual ~GradientSink() = default;

  /// Sinks are made by collective calls, so this orders them alike on all ranks.
  const std::uint64_t birth = next_sequence();

  /// False for a parameter that was frozen when the model was wrapped.
  virtual bool is_averaged(std::size_t index) const = 0;

  // A backward pass, in order. It ends with `abandon_backward` if a node or a hook throws.
  virtual void begin_backward(bool is_only_sink) = 0;
  /// Where the whole local gradient is to be written.
  virtual Tensor gradient_buffer(std::size_t index) = 0;
  /// Multiplies what this pass adds to the gradients.
  virtual float pass_weight() const = 0;
  virtual void gradient_ready(std::size_t index) = 0;
  virtual void end_backward() = 0;
  /// To be called in the `catch` block.
  virtual void abandon_backward() = 0;
};

}  // namespace tutti::nn::detail
