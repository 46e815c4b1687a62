// What the threads of a block do together. nvcc takes these from CUDA and CUB. A host compiler sees
// only declarations, which the simulator defines.
#pragma once

#include "core/device/cuda/kernel.h"
#include "nn/kernels/common/dense.h"

#ifdef __CUDACC__
#include <cub/warp/warp_reduce.cuh>
#define TUTTI_DEVICE __device__ __forceinline__
#else
#define TUTTI_DEVICE inline
#endif

namespace tutti::nn::detail {

inline constexpr int kWarp = 32;
inline constexpr int kMostThreads = tutti::detail::gpu::kBlockThreads;
inline constexpr int kMostWarps = kMostThreads / kWarp;

// Every thread of the block must call `barrier`, and every lane of a warp the others.
#ifdef __CUDACC__
TUTTI_DEVICE void barrier() { __syncthreads(); }
TUTTI_DEVICE unsigned ballot(bool vote) { return __ballot_sync(~0U, vote); }
TUTTI_DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0U, value, mask); }
TUTTI_DEVICE int lowest_bit(unsigned bits) { return __ffs(bits) - 1; }

TUTTI_DEVICE float reduce_warp(ReduceOp op, float value) {
  using WarpReduce = cub::WarpReduce<float>;
  __shared__ WarpReduce::TempStorage storage[kMostWarps];
  return WarpReduce(storage[threadIdx.x / kWarp]).Reduce(value, [op](float a, float b) {
    return combine(op, a, b);
  });
}
#else
void barrier();
/// Bit i is the vote of lane i.
unsigned ballot(bool vote);
/// The value of the lane whose number differs from this one's by the bits of `mask`.
float shuffle_xor(float value, int mask);
inline int lowest_bit(unsigned bits) { return __builtin_ctz(bits); }
/// Only lane 0 gets the result.
float reduce_warp(ReduceOp op, float value);
#endif

}  // namespace tutti::nn::detail
