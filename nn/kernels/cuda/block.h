// Block kernels, in which all threads of a block work on one item, such as a row.
//
// Such a kernel is a plain struct with a `count` of items, the number of `threads()` that it wants,
// and a call operator that takes a `Block` and an item. TUTTI_BLOCK_KERNEL(Name) makes it
// launchable. The order of its sums depends on the shapes alone.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/base/arithmetic.h"
#include "nn/kernels/cuda/quad.h"
#include "nn/kernels/cuda/threads.h"

namespace tutti::nn::detail {

/// Sums down a matrix take a strip of columns at a time. A strip is one 32-byte sector of memory
/// wide, so that even a narrow matrix keeps many blocks busy.
inline constexpr int kStripQuads = 2;
inline constexpr int kStripColumns = kStripQuads * kQuad;

/// Whole warps, with a thread for each quad if a block has that many.
inline unsigned threads_for(std::int64_t floats) {
  const std::int64_t warps = tutti::detail::divide_up(floats, std::int64_t{kQuad} * kWarp);
  return std::clamp<std::int64_t>(warps, 1, kMostWarps) * kWarp;
}

/// Each warp's part of a reduction. Reductions take the two halves in turn, and so need only one
/// barrier each: no thread writes to a half again until all have passed the next reduction's
/// barrier, and with that have read it.
struct SharedMemory {
  Quad parts[2][kMostWarps][kStripQuads];
};

/// One thread's view of its block. All threads must make the same reductions.
class Block {
 public:
  TUTTI_DEVICE Block(int thread, int threads, SharedMemory& shared)
      : thread_(thread), threads_(threads), shared_(shared) {}

  TUTTI_DEVICE int thread() const { return thread_; }
  TUTTI_DEVICE int threads() const { return threads_; }
  TUTTI_DEVICE int lane() const { return thread_ % kWarp; }
  TUTTI_DEVICE int warp() const { return thread_ / kWarp; }
  TUTTI_DEVICE int warps() const { return threads_ / kWarp; }

  /// Calls `use(at)` with the start of each of this thread's quads in a row. They are the same in
  /// every pass, so a thread may overwrite what it has read.
  template <class Use>
  TUTTI_DEVICE void for_quads(std::int64_t length, const Use& use) const {
    const int first = thread_ * kQuad;
    const int step = threads_ * kQuad;
    for (std::int64_t at = first; at < length; at += step) use(at);
  }

  /// Combines all threads' values. Each gets the result.
  TUTTI_DEVICE float reduce(ReduceOp op, float value) {
    auto& parts = shared_.parts[half_ ^= 1];
    const float of_warp = reduce_warp(op, value);
    if (lane() == 0) parts[warp()][0].values[0] = of_warp;
    barrier();
    float total = parts[0][0][0];
    for (int other = 1; other < warps(); ++other) total = combine(op, total, parts[other][0][0]);
    return total;
  }

  /// Where this thread's quad starts within a strip.
  TUTTI_DEVICE int strip_column() const { return thread_ % kStripQuads * kQuad; }

  /// Calls `use(load(row))` for each of this thread's rows of a strip. A strip has few threads, so
  /// each starts several loads before it needs the first.
  template <class Load, class Use>
  TUTTI_DEVICE void for_strip_rows(std::int64_t rows, const Load& load, const Use& use) const {
    const std::int64_t step = threads_ / kStripQuads;
    std::int64_t row = thread_ / kStripQuads;
    for (; row + 3 * step < rows; row += 4 * step) {
      const decltype(load(row)) loaded[] = {load(row), load(row + step), load(row + 2 * step),
                                            load(row + 3 * step)};
      for (const auto& one : loaded) use(one);
    }
    for (; row < rows; row += step) use(load(row));
  }

  /// Combines the quads of the threads that have the same columns, into `row` at `at`.
  TUTTI_DEVICE void reduce_strip(ReduceOp op, Quad own, float* row, std::int64_t at,
                                 std::int64_t length) {
    auto& parts = shared_.parts[half_ ^= 1];
    for (int mask = kStripQuads; mask < kWarp; mask *= 2) {
      for (float& value : own.values) value = combine(op, value, shuffle_xor(value, mask));
    }
    if (lane() < kStripQuads) parts[warp()][lane()] = own;
    barrier();
    if (thread_ >= kStripQuads) return;
    store_quad(row, at, length, [&](int i) {
      float total = own[i];
      for (int other = 1; other < warps(); ++other) {
        total = combine(op, total, parts[other][thread_][i]);
      }
      return total;
    });
  }

 private:
  int thread_;
  int threads_;
  SharedMemory& shared_;
  int half_ = 0;
};

/// A thread's whole work, in block `index` of `blocks`.
template <class Kernel>
TUTTI_DEVICE void run_items(const Kernel& kernel, Block block, unsigned index, unsigned blocks) {
  for (std::int64_t item = index; item < kernel.count; item += blocks) kernel(block, item);
}

}  // namespace tutti::nn::detail

#if defined(__CUDACC__)
#define TUTTI_BLOCK_KERNEL(Name)                                                      \
  extern "C" __global__ void __launch_bounds__(kMostThreads)                          \
      tutti_##Name(const __grid_constant__ Name kernel) {                             \
    __shared__ SharedMemory shared;                                                   \
    run_items(kernel, Block(threadIdx.x, blockDim.x, shared), blockIdx.x, gridDim.x); \
  }
#elif !defined(TUTTI_BLOCK_KERNEL)
#define TUTTI_BLOCK_KERNEL(Name) TUTTI_KERNEL(Name)
#endif
