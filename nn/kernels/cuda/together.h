// One launch for the same kernel on many tensors. Each tensor is cut into chunks, and a block looks
// up its chunk in a table in GPU memory.
#pragma once

#include <type_traits>

#include "nn/kernels/common/updates.h"
#include "nn/kernels/cuda/block.h"

namespace tutti::nn::detail {

inline constexpr std::int64_t kChunkFloats = 4096;

template <class Kernel>
TUTTI_DEVICE void run_chunk(const Block& block, const Kernel& kernel, std::int64_t begin,
                            std::int64_t end) {
  for (std::int64_t i = begin + block.thread(); i < end; i += block.threads()) kernel(i);
}

/// A warp takes each sum.
TUTTI_DEVICE void run_chunk(const Block& block, const SquareSums& kernel, std::int64_t begin,
                            std::int64_t end) {
  for (std::int64_t i = begin + block.warp(); i < end; i += block.warps()) {
    float sum = 0;
    for (int at = block.lane() * kQuad; at < SquareSums::kBlock; at += kWarp * kQuad) {
      const Quad values = load_quad(kernel.in, i * SquareSums::kBlock + at, kernel.length);
      for (const float value : values.values) sum += value * value;
    }
    sum = reduce_warp(ReduceOp::Sum, sum);
    if (block.lane() == 0) kernel.out[i] = sum;
  }
}

template <class Kernel>
struct Together {
  /// How much of a kernel's `count` makes a chunk.
  static constexpr std::int64_t kChunk =
      std::is_same_v<Kernel, SquareSums> ? kChunkFloats / SquareSums::kBlock : kChunkFloats;

  struct Part {
    std::int64_t first_chunk = 0;
    Kernel kernel;
  };

  std::int64_t count = 0;
  const Part* parts = nullptr;
  std::int64_t part_count = 0;

  unsigned threads() const { return kMostThreads; }

  TUTTI_DEVICE void operator()(Block& block, std::int64_t chunk) const {
    std::int64_t low = 0;
    for (std::int64_t high = part_count; high - low > 1;) {
      const std::int64_t middle = (low + high) / 2;
      if (parts[middle].first_chunk <= chunk) {
        low = middle;
      } else {
        high = middle;
      }
    }
    const Part part = parts[low];
    const std::int64_t begin = (chunk - part.first_chunk) * kChunk;
    const std::int64_t left = part.kernel.count - begin;
    run_chunk(block, part.kernel, begin, begin + (left < kChunk ? left : kChunk));
  }
};

}  // namespace tutti::nn::detail
