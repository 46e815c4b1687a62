// Running kernels on tensors. Nothing here is recorded for backward.
#pragma once

#include <cstdint>

#include "nn/kernels/common/table.h"
#include "nn/tensor/state.h"

namespace tutti::nn::detail {

/// Refuses operands that are not float32, or not on one device.
void check_floats(const Tensor& a);
void check_floats(const Tensor& a, const Tensor& b);
void check_same_device(const Tensor& a, const Tensor& b);
/// Refuses what is not from 0 to 1. The message names `user`.
void check_probability(const char* user, float probability);

bool broadcasts_to(const Shape& from, const Shape& to);
Shape broadcast_shapes(const Shape& a, const Shape& b);
/// The strides with which `tensor` repeats to fill `shape`. Refuses if it cannot.
Shape broadcast_strides(const Tensor& tensor, const Shape& shape);

Tensor map(MapOp op, const Tensor& a, const Tensor& b, float scalar = 0);
inline Tensor map(MapOp op, const Tensor& a, float scalar = 0) { return map(op, a, a, scalar); }
void map_into(const Tensor& out, MapOp op, const Tensor& a, const Tensor& b, float scalar = 0);

/// Converts, broadcasts and changes device as needed.
void copy_into(const Tensor& out, const Tensor& source);
void fill_into(const Tensor& out, double value);
/// A contiguous tensor with the elements of `source`, which it may be.
Tensor dense(const Tensor& source);
Tensor dense(const Tensor& source, DType dtype, Device device);

/// Of the elements in row-major order. It waits for a GPU.
std::uint64_t hash_elements(const Tensor& tensor);

/// Reduces along `dim`, which gets length 1. Or writes to `out`, contiguous and of any shape.
Tensor reduce(ReduceOp op, const Tensor& x, int dim, const Tensor& out = {});
/// Long sums go in blocks of this many terms: that keeps rounding small. On a GPU many threads
/// share a block, and each further stage costs a launch.
inline std::int64_t sum_block(Device device) { return device.is_cpu() ? 256 : 8192; }
/// Undoes broadcasting: sums `x` down to `shape`.
Tensor sum_to(Tensor x, const Shape& shape);

/// Of two matrices, or two batches of them, into a contiguous `out`.
void product_into(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias = {});
Tensor product(const Tensor& a, const Tensor& b, const Tensor& bias = {});

}  // namespace tutti::nn::detail
