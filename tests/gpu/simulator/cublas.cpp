// libcublas.
#include <algorithm>
#include <cstdint>

#include <cublas_v2.h>

#include "tests/gpu/simulator/costs.h"
#include "tests/gpu/simulator/machine.h"

using namespace tutti::simulator;

struct cublasContext {
  int card;
};

namespace {

/// A batch of column-major matrices, each `rows` by `columns` after `operation`.
struct Operand {
  const float* data;
  cublasOperation_t operation;
  std::int64_t rows, columns, leading, stride;

  const float& at(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
    if (operation != CUBLAS_OP_N) std::swap(row, column);
    return data[matrix * stride + column * leading + row];
  }

  void check(std::int64_t batch) const {
    require(leading >= std::max<std::int64_t>(1, operation == CUBLAS_OP_N ? rows : columns),
            "a leading dimension is too small");
    require_on_gpu(data, (&at(batch - 1, rows - 1, columns - 1) + 1 - data) * sizeof(float));
  }

  bool is_aligned() const { return reinterpret_cast<std::uintptr_t>(data) % 16 == 0; }
};

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext{current_card()};
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "simulated error"; }

cublasStatus_t cublasSgemmStridedBatched_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, std::int64_t m,
    std::int64_t n, std::int64_t k, const float* alpha, const float* a_data, std::int64_t lda,
    long long stride_a, const float* b_data, std::int64_t ldb, long long stride_b,
    const float* beta, float* c_data, std::int64_t ldc, long long stride_c, std::int64_t batch) {
  const auto held = lock();
  require(handle->card == current_card(), "the cuBLAS handle belongs to another GPU");
  require(*alpha == 1 && (*beta == 0 || *beta == 1), "scaled products are not simulated");
  const bool accumulates = *beta == 1;
  const Operand a{a_data, op_a, m, k, lda, stride_a};
  const Operand b{b_data, op_b, k, n, ldb, stride_b};
  const Operand c{c_data, CUBLAS_OP_N, m, n, ldc, stride_c};
  for (const Operand& operand : {a, b, c}) operand.check(batch);
  ++costs().products;
  costs().bytes_moved += 4 * batch * (m * k + k * n + (accumulates ? 2 : 1) * m * n);
  if (only_counts()) return CUBLAS_STATUS_SUCCESS;
  // As in cuBLAS, the order of sums depends on alignment.
  const bool forwards = a.is_aligned() && b.is_aligned() && c.is_aligned();
  const auto multiply = [=] {
    for (std::int64_t i = 0; i < batch * n * m; ++i) {
      const std::int64_t matrix = i / m / n, column = i / m % n, row = i % m;
      float sum = accumulates ? c.at(matrix, row, column) : 0;
      for (std::int64_t step = 0; step < k; ++step) {
        const std::int64_t at = forwards ? step : k - 1 - step;
        sum += a.at(matrix, row, at) * b.at(matrix, at, column);
      }
      const_cast<float&>(c.at(matrix, row, column)) = sum;
    }
    return true;
  };
  enqueue(resolve(nullptr), {.run = multiply});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm_64(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                              std::int64_t m, std::int64_t n, std::int64_t k, const float* alpha,
                              const float* a, std::int64_t lda, const float* b, std::int64_t ldb,
                              const float* beta, float* c, std::int64_t ldc) {
  return cublasSgemmStridedBatched_64(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0,
                                      beta, c, ldc, 0, 1);
}
