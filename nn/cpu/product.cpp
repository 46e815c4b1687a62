#include "nn/cpu/product.h"

#include <algorithm>

#include "nn/cpu/loops.h"
#include "nn/cpu/pool.h"

namespace tutti::nn::detail {

void run_on_cpu(const Product& kernel) {
  constexpr std::int64_t kSide = 128;
  const std::int64_t down = (kernel.m + kSide - 1) / kSide;
  const std::int64_t across = (kernel.n + kSide - 1) / kSide;
  parallel_for(kernel.batch * down * across, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) {
      const std::int64_t item = index / (down * across);
      Product one = kernel;
      one.out += item * kernel.m * kernel.n;
      one.a.data += item * kernel.a.batch_stride;
      one.b.data += item * kernel.b.batch_stride;
      const std::int64_t row = index / across % down * kSide;
      const std::int64_t column = index % across * kSide;
      multiply_with_eigen(
          one, {row, std::min(kSide, kernel.m - row), column, std::min(kSide, kernel.n - column)});
    }
  });
}

}  // namespace tutti::nn::detail
