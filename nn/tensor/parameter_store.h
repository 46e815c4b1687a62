#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include <tutti/nn/tensor.h>

#include "nn/tensor/state.h"

namespace tutti::nn::detail {

class KernelBatch;

/// A range of a tensor's elements, in row-major order.
struct Slice {
  std::int64_t first = 0;
  std::int64_t count = 0;

  friend bool operator==(Slice, Slice) = default;
};

/// An optimizer's step for one parameter. `apply` adds the update of a part of this rank's slice
/// to `batch`; the pointers are to the start of that part.
struct ParameterUpdate {
  Tensor parameter;
  std::function<void(KernelBatch& batch, Slice part, float* weights, const float* gradients)> apply;
};

/// What optimizers and checkpoints need of a model that several ranks train together: its weights
/// and averaged gradients, however they are sharded. Parameters are named by `TensorState::index`.
///
/// One thread uses it at a time, as it does the model's communicator.
class ParameterStore {
 public:
  virtual ~ParameterStore() = default;

  /// Whether this rank has the averaged gradient, and keeps optimizer state, only for its `slice`.
  virtual bool is_sharded(std::size_t index) const = 0;
  virtual Slice slice(std::size_t index) const = 0;
  /// Collective. The whole of something of which each rank passes its slice.
  virtual Tensor gather(std::size_t index, const Tensor& slice) = 0;
  /// Collective. Adds up `values` over the ranks.
  virtual void sum_over_ranks(const Tensor& values) = 0;

  /// Throws if the weights are no longer to be trusted.
  virtual void check_intact() const = 0;
  virtual Tensor read_weights(std::size_t index) = 0;
  virtual void write_weights(std::size_t index, const Tensor& whole) = 0;
  /// As `nn::with_whole`.
  virtual Tensor with_whole(std::span<const std::size_t> /*indices*/,
                            const std::function<Tensor()>& body) {
    return body();
  }

  /// Throws unless the gradients have been exchanged.
  virtual void check_exchanged() const = 0;
  /// Collective. This rank's slice of the averaged gradient, in place.
  virtual Tensor gradient_slice(std::size_t index) = 0;
  /// Collective. Throws unless all ranks are about to update each parameter alike. `rules` says
  /// how, by index; it is empty, or has ended, where there is no update.
  virtual void require_same_rules(std::span<const std::string_view> rules) = 0;
  /// Collective. Applies `updates` to the averaged gradients, and shares the new weights.
  virtual void update(std::span<const ParameterUpdate> updates) = 0;
};

inline bool is_sharded(const TensorState& state) {
  return state.store != nullptr && state.store->is_sharded(state.index);
}

/// The value of a tensor that may be a sharded parameter.
inline Tensor read_whole(const Tensor& tensor) {
  const TensorState& state = state_of(tensor);
  return state.store != nullptr ? state.store->read_weights(state.index) : tensor.detach();
}

/// Sets such a tensor.
inline void write_whole(const Tensor& tensor, const Tensor& value) {
  const NoGrad no_grad;
  const TensorState& state = state_of(tensor);
  if (state.store != nullptr) return state.store->write_weights(state.index, value);
  tensor.copy_(value);
}

}  // namespace tutti::nn::detail
