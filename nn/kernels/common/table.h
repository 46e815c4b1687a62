// All that tensors ask of a device, besides the copies of core/device. Nothing else in nn touches
// their elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include <tutti/view.h>

#include "nn/kernels/common/dense.h"
#include "nn/kernels/common/strided.h"
#include "nn/kernels/common/updates.h"

namespace tutti::nn::detail {

/// A batch of row-major matrices, or of their transposes.
struct Matrices {
  const float* data = nullptr;
  /// Between the rows as they are stored: at least their length, and at least 1.
  std::int64_t row_stride = 1;
  bool transposed = false;
  std::int64_t batch_stride = 0;
};

/// out [batch, m, n], contiguous, = a [m, k] times b [k, n], plus `bias` [n] unless that is null.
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
};

/// Calls take effect in order: at once on the CPU, on the default stream on a GPU.
class Kernels {
 public:
  virtual ~Kernels() = default;

  /// Uninitialised memory from a cache, to which it returns. `bytes` may be 0.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  virtual void release_cache() = 0;

  virtual void run(const Gemm& kernel) = 0;
  // Each of these has the effect of kernel(i) for all i below kernel.count, which may be 0.
  virtual void run(const Map& kernel) = 0;
  virtual void run(const Copy& kernel) = 0;
  virtual void run(const Reduce& kernel) = 0;
  virtual void run(const ArgMax& kernel) = 0;
  virtual void run(const GatherRows& kernel) = 0;
  virtual void run(const ScatterRows& kernel) = 0;
  virtual void run(const CrossEntropy& kernel) = 0;
  virtual void run(const RandomMask& kernel) = 0;
  virtual void run(const SgdUpdate& kernel) = 0;
  virtual void run(const AdamUpdate& kernel) = 0;
};

Kernels& cpu_kernels();
/// Throws `Unavailable` where the build or the machine lacks that GPU.
Kernels& cuda_kernels(int index);

inline Kernels& kernels(Device device) {
  return device.is_cpu() ? cpu_kernels() : cuda_kernels(device.index);
}

}  // namespace tutti::nn::detail
