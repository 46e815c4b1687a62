// Recording operations for the backward pass.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <vector>

#include "nn/tensor/state.h"

namespace tutti::nn::detail {

inline bool needs_gradient(const Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad();
}

/// Tells a node's backward whether to compute the gradient of an input. Made with the node.
class Edge {
 public:
  explicit Edge(const Tensor& input) : input_(needs_gradient(input) ? input : Tensor()) {}

  explicit operator bool() const { return needs_gradient(input_); }
  const Tensor& input() const { return input_; }

 private:
  Tensor input_;
};

/// Notes how the new tensor `result` came about, if an input requires a gradient. `reads` are the
/// inputs and results whose elements `backward` will read; undefined ones are skipped. Neither may
/// hold `result` itself, but they may hold `result.detach()`.
Tensor record(Tensor result, std::vector<Tensor> inputs, Backward backward,
              std::initializer_list<Tensor> reads = {});
/// Adds to what the backward of `result` reads, if it has one. The program may still overwrite
/// `value` through its memory, which then moves to a copy: it must be a handle from `detach()`.
void read_or_copy(const Tensor& result, const Tensor& value);
/// `output` again, with a node in `scope`, even if it requires no gradient.
Tensor mark(const Tensor& output, std::shared_ptr<Scope> scope);

/// Changes when the result of a node, or an input, is changed in place.
std::uint64_t sum_versions(const Tensor& result, const std::vector<Tensor>& inputs);

/// A number below the `sequence` of all later nodes, and above that of all earlier ones.
std::uint64_t next_sequence();

/// Where a leaf's gradient is kept.
Tensor gradient_buffer(const Tensor& leaf);
/// For a node's backward: memory for the gradient of `input`. Where possible it is the very place
/// in which that gradient is kept, which saves a copy.
Tensor gradient_destination(const Tensor& input);
/// For a node's backward: the sum of the contributions to the gradient of `input` so far, in the
/// order in which its dimensions lie in memory. The node adds to it, and gives no gradient.
Tensor gradient_accumulator(const Tensor& input);
/// As `gradient_accumulator`, for a slice of an operation's result: its part of the accumulator of
/// that whole result, which saves the pass that would add it there. No tensor for any other input.
Tensor accumulator_in_whole(const Tensor& input);
/// For a node's backward, after `gradient_destination`: takes away the sum of the contributions so
/// far, if there is a contiguous one. The node must include it in the gradient that it gives.
Tensor take_received(const Tensor& input);
/// The tensor of which `input` is the transpose, if its gradient may be written straight there.
Tensor transposed_source(const Tensor& input);

/// While one lives, this thread records operations, and lists the storages of their results.
class Tape {
 public:
  Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  /// Lists the storage on the innermost tape, if it is new since that began. `record` does so for a
  /// result; an operation does so for what only its backward holds.
  static void note(const Tensor& result);
  /// Each once, in the order of their making.
  const std::vector<std::shared_ptr<Storage>>& storages() const { return storages_; }

 private:
  Tape* outer_;
  bool was_grad_enabled_;
  std::uint64_t start_ = next_birth();
  std::vector<std::shared_ptr<Storage>> storages_;
};

}  // namespace tutti::nn::detail
