// All that tensors ask of a device, besides the copies of core/device. Nothing else in nn touches
// their elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include <tutti/view.h>

#include "nn/kernels/common/list.h"

namespace tutti::nn::detail {

/// A batch of row-major matrices, or of their transposes.
struct Matrices {
  const float* data = nullptr;
  /// Between the rows as they are stored: at least their length, and at least 1.
  std::int64_t row_stride = 1;
  bool transposed = false;
  std::int64_t batch_stride = 0;
};

/// out [batch, m, n] = a [m, k] times b [k, n], plus `bias` [n] unless that is null.
/// None of the four lengths is 0.
struct Gemm {
  float* out = nullptr;
  Matrices a = {};
  Matrices b = {};
  const float* bias = nullptr;
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;
  std::int64_t batch = 1;
  /// Contiguous unless given.
  std::int64_t out_row_stride = n;
  std::int64_t out_batch_stride = m * n;
  /// Whether the product is added to what `out` holds.
  bool accumulates = false;
};

/// Attention's work on some queries of several samples: the products that give scores, the kernel
/// that turns those into weights, and the products that use them. Each has a matrix for each head.
struct AttentionBlock {
  static constexpr int kMostProducts = 5;

  struct Product {
    /// Of the first sample.
    Gemm gemm = {};
    Offsets sample_strides = {};

    Gemm of(std::int64_t sample) const {
      Gemm moved = gemm;
      moved.out += sample * sample_strides.out;
      moved.a.data += sample * sample_strides.a;
      moved.b.data += sample * sample_strides.b;
      return moved;
    }
  };

  std::int64_t samples = 1;
  AttentionWeights weights = {};
  Product products[kMostProducts] = {};
  int count = 0;
  /// How many of the products come before `weights`.
  int before_weights = 0;

  void add(const Product& product) { products[count++] = product; }
};

/// Calls take effect in order: at once on the CPU, on the default stream on a GPU.
class Kernels {
 public:
  virtual ~Kernels() = default;

  /// Uninitialised memory from a cache, to which it returns. `bytes` may be 0.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  virtual void release_cache() = 0;

  virtual void run(const Gemm& kernel) = 0;
  virtual void run(const AttentionBlock& block) = 0;
#define TUTTI_DECLARE_RUN(Kernel) virtual void run(const Kernel& kernel) = 0;
  TUTTI_FOR_EACH_KERNEL(TUTTI_DECLARE_RUN)
#undef TUTTI_DECLARE_RUN

  // As `run` for each in turn. None may read what another writes, unless it writes there too.
#define TUTTI_DECLARE_RUN(Kernel) virtual void run_together(std::span<const Kernel> kernels) = 0;
  TUTTI_FOR_EACH_BATCHED_KERNEL(TUTTI_DECLARE_RUN)
#undef TUTTI_DECLARE_RUN
};

Kernels& cpu_kernels();
/// Throws `Unavailable` where the build or the machine lacks that GPU.
Kernels& cuda_kernels(int index);

inline Kernels& kernels(Device device) {
  return device.is_cpu() ? cpu_kernels() : cuda_kernels(device.index);
}

}  // namespace tutti::nn::detail
