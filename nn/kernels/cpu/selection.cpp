// Comparing and choosing, as vector loops where the elements are float32.
#include "core/base/cpu.h"
#include "nn/kernels/cpu/loops.h"

namespace tutti::nn::detail {
namespace {

/// Calls `use(i, a, b)` with the two floats at each index. At most one operand has a step of 0.
template <class Use>
void for_each_float_pair(std::int64_t count, Elements first, Elements second, const Use& use) {
  parallel_for(count, kGrain, [&](std::int64_t begin, std::int64_t end) {
    tutti::detail::vectorised([&, begin, end] {
      const auto* a = static_cast<const float*>(first.data);
      const auto* b = static_cast<const float*>(second.data);
      const auto loop = [=](std::int64_t a_step, std::int64_t b_step) {
#pragma omp simd
        for (std::int64_t i = begin; i < end; ++i) use(i, a[i * a_step], b[i * b_step]);
      };
      if (first.step == 0) return loop(0, 1);
      if (second.step == 0) return loop(1, 0);
      loop(1, 1);
    });
  });
}

}  // namespace

void run_on_cpu(const Compare& kernel) {
  const bool has_floats = kernel.a_type == DType::Float32 && kernel.b_type == DType::Float32;
  if (!has_floats || kernel.a.step + kernel.b.step == 0) return run_each(kernel, 1);
  for_each_float_pair(kernel.count, kernel.a, kernel.b,
                      [out = kernel.out, relation = kernel.relation](
                          std::int64_t i, float a, float b) { out[i] = relation.holds(a, b); });
}

void run_on_cpu(const Where& kernel) {
  if (kernel.type != DType::Float32 || kernel.a.step + kernel.b.step == 0) {
    return run_each(kernel, 1);
  }
  for_each_float_pair(
      kernel.count, kernel.a, kernel.b,
      [out = static_cast<float*>(kernel.out), condition = kernel.condition](
          std::int64_t i, float a, float b) { out[i] = condition[i] != 0 ? a : b; });
}

void run_on_cpu(const ScatterElements& kernel) { run_each(kernel, kernel.at.picks); }

}  // namespace tutti::nn::detail
