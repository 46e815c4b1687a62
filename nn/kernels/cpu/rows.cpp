// Row kernels, compiled for the widest vectors and with Eigen's `exp`.
#include "nn/kernels/cpu/loops.h"
#include "nn/kernels/cpu/vector_math.h"

namespace tutti::nn::detail {
namespace {

template <class Kernel, class... Extra>
void run_rows(const Kernel& kernel, std::int64_t elements_per_row, Extra... extra) {
  const auto loop = [=](const Kernel& local, std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) local(row, extra...);
  };
  for_each_range(kernel, kernel.count, grain_for(elements_per_row), loop);
}

}  // namespace

void run_on_cpu(const SoftmaxRows& kernel) { run_rows(kernel, kernel.length, vector_math().exp); }
void run_on_cpu(const CrossEntropy& kernel) { run_rows(kernel, kernel.length, vector_math().exp); }
void run_on_cpu(const AttentionWeights& kernel) {
  run_rows(kernel, kernel.length, vector_math().exp);
}
void run_on_cpu(const SoftmaxGrad& kernel) { run_rows(kernel, kernel.length); }
void run_on_cpu(const NormaliseRows& kernel) { run_rows(kernel, kernel.length); }
void run_on_cpu(const NormaliseRowsGrad& kernel) { run_rows(kernel, kernel.length); }
void run_on_cpu(const NormWeightGrad& kernel) {
  run_rows(kernel, kernel.block * NormWeightGrad::kColumns);
}

}  // namespace tutti::nn::detail
