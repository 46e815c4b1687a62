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

/// Reduces each block of `block` positions along `dim`, which gets the number of blocks as length.
Tensor reduce_blocks(ReduceOp op, const Tensor& x, int dim, std::int64_t block);
/// Reduces along `dim`, which gets length 1.
Tensor reduce(ReduceOp op, const Tensor& x, int dim);
/// Undoes broadcasting: sums `x` down to `shape`.
Tensor sum_to(Tensor x, const Shape& shape);

/// Of two matrices, or two batches of them, into a contiguous `out`.
void product_into(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias = {});
Tensor product(const Tensor& a, const Tensor& b, const Tensor& bias = {});

}  // namespace tutti::nn::detail
