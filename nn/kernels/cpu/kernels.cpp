// The CPU's kernel table.
#include <algorithm>

#include "core/base/cpu.h"
#include "nn/kernels/cpu/loops.h"
#include "nn/kernels/cpu/memory.h"
#include "nn/kernels/cpu/pool.h"

namespace tutti::nn::detail {
namespace {

using tutti::detail::vectorised;

template <class Kernel>
void run_vectorised(const Kernel& kernel) {
  const auto loop = [](const Kernel& local, std::int64_t begin, std::int64_t end) {
#pragma omp simd
    for (std::int64_t i = begin; i < end; ++i) local(i);
  };
  for_each_range(kernel, kernel.count, kGrain, loop);
}

/// The sums of `Reduce`, in its order, but for neighbouring results side by side.
template <ReduceOp kOp>
void reduce_rows(const Reduce& kernel) {
  parallel_for(kernel.count, grain_for(kernel.block), [&](std::int64_t begin, std::int64_t end) {
    vectorised([&kernel, begin, end] {
      const std::int64_t inner = kernel.inner;
      for (std::int64_t i = begin, width = 0; i < end; i += width) {
        width = std::min(inner - i % inner, end - i);
        float* out = kernel.out + i;
        const float* x = kernel.first(i / inner) + i % inner;
        const std::int64_t positions = kernel.positions(i / inner);
        if (inner == 1) {
          *out = reduce_line(kOp, x, positions);
          continue;
        }
        std::fill_n(out, width, identity(kOp));
        for (std::int64_t at = 0; at < positions; ++at, x += inner) {
#pragma omp simd
          for (std::int64_t c = 0; c < width; ++c) out[c] = combine(kOp, out[c], term(kOp, x[c]));
        }
      }
    });
  });
}

class CpuKernels final : public Kernels {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes) override { return allocate_cached(bytes); }
  void release_cache() override { release_idle_blocks(); }

#define TUTTI_RUN_ON_CPU(Kernel) \
  void run(const Kernel& kernel) override { run_on_cpu(kernel); }
  TUTTI_RUN_ON_CPU(Gemm)
  TUTTI_RUN_ON_CPU(AttentionBlock)
  TUTTI_FOR_EACH_KERNEL(TUTTI_RUN_ON_CPU)
#undef TUTTI_RUN_ON_CPU

#define TUTTI_RUN_ON_CPU(Kernel)                                \
  void run_together(std::span<const Kernel> kernels) override { \
    for (const Kernel& kernel : kernels) run_on_cpu(kernel);    \
  }
  TUTTI_FOR_EACH_BATCHED_KERNEL(TUTTI_RUN_ON_CPU)
#undef TUTTI_RUN_ON_CPU
};

}  // namespace

void run_on_cpu(const ArgMax& kernel) { run_each(kernel, kernel.length); }
void run_on_cpu(const RandomMask& kernel) { run_vectorised(kernel); }
void run_on_cpu(const SgdUpdate& kernel) { run_vectorised(kernel); }
void run_on_cpu(const AdamUpdate& kernel) { run_vectorised(kernel); }
void run_on_cpu(const SquareSums& kernel) { run_on_cpu(kernel.as_reduce()); }

void run_on_cpu(const ScaleBy& kernel) {
  if (*kernel.factor == 1) return;
  run_on_cpu(Map{kernel.count,
                 {1, {kernel.count}, {{1, 1, 0}}},
                 MapOp::Multiply,
                 kernel.values,
                 kernel.values,
                 kernel.factor});
}

void run_on_cpu(const AttentionBlock& block) {
  for (int i = 0; i < block.count; ++i) {
    if (i == block.before_weights) run_on_cpu(block.weights);
    for (std::int64_t sample = 0; sample < block.samples; ++sample) {
      run_on_cpu(block.products[i].of(sample));
    }
  }
}

void run_on_cpu(const Reduce& kernel) {
  if (kernel.op == ReduceOp::Sum) reduce_rows<ReduceOp::Sum>(kernel);
  if (kernel.op == ReduceOp::SumOfSquares) reduce_rows<ReduceOp::SumOfSquares>(kernel);
  if (kernel.op == ReduceOp::Max) reduce_rows<ReduceOp::Max>(kernel);
}

void run_on_cpu(const GatherRows& kernel) {
  if (kernel.count == 0) return;
  const auto copy_rows = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t n = begin; n < end; ++n) {
      const std::int64_t row = kernel.indices[n];
      float* out = kernel.out + n * kernel.width;
      if (row >= 0 && row < kernel.rows) {
        std::copy_n(kernel.table + row * kernel.width, kernel.width, out);
      } else {
        std::fill_n(out, kernel.width, NAN);
      }
    }
  };
  parallel_for(kernel.count / kernel.width, grain_for(kernel.width), copy_rows);
}

void run_on_cpu(const ScatterRows& kernel) {
  const auto add_columns = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t n = 0; n < kernel.index_count; ++n) {
      for (std::int64_t column = begin; column < end; ++column) kernel.add(n, column);
    }
  };
  parallel_for(kernel.count, grain_for(kernel.index_count), add_columns);
}

Kernels& cpu_kernels() {
  static CpuKernels instance;
  return instance;
}

}  // namespace tutti::nn::detail
