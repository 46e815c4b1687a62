// Choosing a matrix product, and sharing it among threads.
#include "nn/kernels/cpu/gemm.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <new>

#include <tutti/nn/ops.h>

#include "core/base/arithmetic.h"
#include "core/base/cpu.h"
#include "core/base/log.h"
#include "nn/kernels/cpu/loops.h"
#include "nn/kernels/cpu/pool.h"

namespace tutti::nn::detail {
namespace {

using tutti::detail::divide_up;

/// With fewer multiplications than this for each, threads cost more than they give.
constexpr std::int64_t kGemmGrain = 1 << 20;

Gemm item_of(Gemm gemm, std::int64_t item) {
  gemm.out += item * gemm.out_batch_stride;
  gemm.a.data += item * gemm.a.batch_stride;
  gemm.b.data += item * gemm.b.batch_stride;
  return gemm;
}

/// The tiles are fixed, so that the result does not depend on the number of threads.
void run_with_eigen(const Gemm& gemm) {
  constexpr std::int64_t kSide = 128;
  const std::int64_t down = divide_up(gemm.m, kSide);
  const std::int64_t across = divide_up(gemm.n, kSide);
  const std::int64_t work = std::min(kSide, gemm.m) * std::min(kSide, gemm.n) * gemm.k;
  const auto run_tiles = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) {
      const std::int64_t row = index / across % down * kSide;
      const std::int64_t column = index % across * kSide;
      gemm_with_eigen(
          item_of(gemm, index / (down * across)),
          {row, std::min(kSide, gemm.m - row), column, std::min(kSide, gemm.n - column)});
    }
  };
  parallel_for(gemm.batch * down * across, divide_up(kGemmGrain, work), run_tiles);
}

#ifdef __x86_64__
std::shared_ptr<void> allocate_huge_page() {
  constexpr std::size_t kBytes = Scratch::kSize * sizeof(float);
  static_assert(kBytes == 2 << 20);
  void* const page = ::operator new(kBytes, std::align_val_t{kBytes});
  madvise(page, kBytes, MADV_HUGEPAGE);
  return {page, [](void* memory) { ::operator delete(memory, std::align_val_t{kBytes}); }};
}

Scratch thread_scratch() {
  // Not from the tensors' cache, where it would pin a whole segment for the thread's life.
  thread_local const std::shared_ptr<void> memory = allocate_huge_page();
  static const std::int64_t panel = [] {
    std::int64_t level2 = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    level2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<std::int64_t>(level2 / 2 / 4, 1 << 15, Scratch::kMostPanel);
  }();
  return {static_cast<float*>(memory.get()), panel};
}

/// Each thread takes a band along the result's longer side.
void run_in_bands(const Gemm& gemm, decltype(gemm_with_avx2)* multiply) {
  constexpr std::int64_t kUnit = 64;
  const bool by_rows = gemm.m > gemm.n;
  const std::int64_t length = by_rows ? gemm.m : gemm.n;
  const std::int64_t units = divide_up(length, kUnit);
  const std::int64_t work = gemm.m * gemm.n / units * gemm.k;
  const auto run_bands = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t item = begin / units; item * units < end; ++item) {
      const std::int64_t first = std::max<std::int64_t>(begin - item * units, 0) * kUnit;
      const std::int64_t count = std::min((end - item * units) * kUnit, length) - first;
      multiply(item_of(gemm, item),
               by_rows ? Tile{first, count, 0, gemm.n} : Tile{0, gemm.m, first, count},
               thread_scratch());
    }
  };
  parallel_for(gemm.batch * units, divide_up(kGemmGrain, work), run_bands);
}
#endif

}  // namespace

void run_on_cpu(const Gemm& kernel) {
  if (matmul_precision() != Precision::Float32) {
    static std::once_flag warned;
    std::call_once(warned, tutti::detail::log, LogLevel::Warning,
                   "set_matmul_precision has no effect on the CPU, whose products stay in float32. "
                   "Call it only for a model on a GPU.");
  }
#ifdef __x86_64__
  using enum tutti::detail::InstructionSet;
  if (const auto set = tutti::detail::instruction_set(); set != Baseline) {
    return run_in_bands(kernel, set == Avx512 ? gemm_with_avx512 : gemm_with_avx2);
  }
#endif
  run_with_eigen(kernel);
}

}  // namespace tutti::nn::detail
