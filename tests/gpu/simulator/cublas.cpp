// libcublas, with the part of libcublasLt that adds a bias.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include <cublasLt.h>
#include <cublas_v2.h>

#include "tests/gpu/simulator/costs.h"
#include "tests/gpu/simulator/machine.h"

using namespace tutti::simulator;

struct cublasContext {
  int card;
};

struct cublasLtContext {
  int card;
};

namespace {

bool is_aligned(const void* data, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(data) % bytes == 0;
}

/// A batch of column-major matrices, each `rows` by `columns` after `operation`.
struct Operand {
  const void* data;
  cudaDataType type;
  cublasOperation_t operation;
  std::int64_t rows, columns, leading;
  std::int64_t stride = 0;
  /// Whether `data` is a list of the matrices' addresses, which only the GPU can read.
  bool is_list = false;

  std::int64_t offset(std::int64_t row, std::int64_t column) const {
    return operation == CUBLAS_OP_N ? column * leading + row : row * leading + column;
  }
  std::size_t matrix_bytes() const { return (offset(rows - 1, columns - 1) + 1) * sizeof(float); }

  void check(std::int64_t batch) const {
    require(type == CUDA_R_32F, "only float32 matrices are simulated");
    require(leading >= std::max<std::int64_t>(1, operation == CUBLAS_OP_N ? rows : columns),
            "a leading dimension is too small");
    require_on_gpu(data, is_list ? batch * sizeof(void*)
                                 : (batch - 1) * stride * sizeof(float) + matrix_bytes());
  }

  float* matrix(std::int64_t index) const {
    if (!is_list) return static_cast<float*>(const_cast<void*>(data)) + index * stride;
    float* listed = static_cast<float* const*>(data)[index];
    require(is_aligned(listed, 16), "a matrix in a list must be aligned to 16 bytes");
    require_on_gpu(listed, matrix_bytes());
    return listed;
  }
};

/// How many low bits an operand loses. cuBLAS may keep more; the simulator never does.
int bits_lost(cublasComputeType_t type) {
  if (type == CUBLAS_COMPUTE_32F_FAST_TF32) return 13;
  if (type == CUBLAS_COMPUTE_32F_FAST_16BF) return 16;
  require(type == CUBLAS_COMPUTE_32F, "that compute type is not simulated");
  return 0;
}

/// To the nearest, and a tie to the even one.
float rounded(float value, int lost) {
  if (lost == 0 || std::isnan(value)) return value;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>((bits + (1U << (lost - 1)) - 1 + (bits >> lost & 1)) >> lost << lost);
}

/// c = a b, plus c if it accumulates, plus `bias` in each column unless that is null.
struct Product {
  Operand a, b, c;
  std::int64_t batch;
  int lost;
  bool accumulates = false;
  const float* bias = nullptr;

  void multiply(const float* left, const float* right, float* out, bool forwards) const {
    const std::int64_t m = a.rows, k = a.columns;
    std::vector<float> packed(k * m);
    for (std::int64_t at = 0; at < k; ++at) {
      for (std::int64_t row = 0; row < m; ++row) {
        packed[at * m + row] = rounded(left[a.offset(row, at)], lost);
      }
    }
    for (std::int64_t column = 0; column < c.columns; ++column) {
      float* sums = out + c.offset(0, column);
      if (!accumulates) std::fill_n(sums, m, 0);
      for (std::int64_t step = 0; step < k; ++step) {
        const std::int64_t at = forwards ? step : k - 1 - step;
        const float factor = rounded(right[b.offset(at, column)], lost);
        for (std::int64_t row = 0; row < m; ++row) sums[row] += packed[at * m + row] * factor;
      }
      for (std::int64_t row = 0; bias != nullptr && row < m; ++row) sums[row] += bias[row];
    }
  }

  /// As in cuBLAS, the order of sums depends on alignment.
  bool run(int card) const {
    const bool forwards =
        is_aligned(a.data, 16) && is_aligned(b.data, 16) && is_aligned(c.data, 16);
    push_card(card);
    for (std::int64_t i = 0; i < batch; ++i) {
      multiply(a.matrix(i), b.matrix(i), c.matrix(i), forwards);
    }
    pop_card();
    return true;
  }
};

cublasStatus_t queue(int card, Product product, const void* alpha, const void* beta,
                     CUstream stream = nullptr) {
  const auto held = lock();
  require(card == current_card(), "the cuBLAS handle belongs to another GPU");
  const float kept = *static_cast<const float*>(beta);
  require(*static_cast<const float*>(alpha) == 1 && (kept == 0 || kept == 1),
          "scaled products are not simulated");
  product.accumulates = kept == 1;
  for (const Operand& operand : {product.a, product.b, product.c}) operand.check(product.batch);
  const std::int64_t m = product.a.rows, k = product.a.columns, n = product.c.columns;
  if (product.bias != nullptr) require_on_gpu(product.bias, m * sizeof(float));
  ++costs().products;
  costs().bytes_moved += 4 * product.batch * (m * k + k * n + (kept == 1 ? 2 : 1) * m * n);
  enqueue(resolve(stream), {.run = [=] { return only_counts() || product.run(card); }});
  return CUBLAS_STATUS_SUCCESS;
}

// What cuBLASLt's opaque descriptors hold here.

struct Layout {
  cudaDataType type;
  std::int64_t rows, columns, leading;
};

struct Description {
  cublasComputeType_t compute_type;
  cublasOperation_t op_a = CUBLAS_OP_N;
  cublasOperation_t op_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const float* bias = nullptr;
};

struct Preference {
  std::uint64_t workspace_bytes = 0;
};

template <class Contents, class Opaque>
cublasStatus_t create(Opaque** handle, const Contents& contents) {
  *handle = reinterpret_cast<Opaque*>(new Contents(contents));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Contents>
cublasStatus_t destroy(void* handle) {
  delete static_cast<Contents*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Field>
cublasStatus_t set_field(Field& field, const void* value, std::size_t bytes) {
  require(bytes == sizeof(Field), "an attribute has the wrong size");
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

/// A layout describes a matrix as it is stored.
Operand operand_of(const void* data, const void* handle, cublasOperation_t operation) {
  Layout layout = *static_cast<const Layout*>(handle);
  require(is_aligned(data, 256), "by default, cuBLASLt takes matrices to be aligned to 256 bytes");
  if (operation != CUBLAS_OP_N) std::swap(layout.rows, layout.columns);
  return {data, layout.type, operation, layout.rows, layout.columns, layout.leading};
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext{current_card()};
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "simulated error"; }

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, std::int64_t m,
    std::int64_t n, std::int64_t k, const void* alpha, const void* a, cudaDataType a_type,
    std::int64_t lda, long long stride_a, const void* b, cudaDataType b_type, std::int64_t ldb,
    long long stride_b, const void* beta, void* c, cudaDataType c_type, std::int64_t ldc,
    long long stride_c, std::int64_t batch, cublasComputeType_t type, cublasGemmAlgo_t /*algo*/) {
  return queue(handle->card,
               {{a, a_type, op_a, m, k, lda, stride_a},
                {b, b_type, op_b, k, n, ldb, stride_b},
                {c, c_type, CUBLAS_OP_N, m, n, ldc, stride_c},
                batch,
                bits_lost(type)},
               alpha, beta);
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a,
                               cublasOperation_t op_b, std::int64_t m, std::int64_t n,
                               std::int64_t k, const void* alpha, const void* a,
                               cudaDataType a_type, std::int64_t lda, const void* b,
                               cudaDataType b_type, std::int64_t ldb, const void* beta, void* c,
                               cudaDataType c_type, std::int64_t ldc, cublasComputeType_t type,
                               cublasGemmAlgo_t algo) {
  return cublasGemmStridedBatchedEx_64(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                       b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, type, algo);
}

cublasStatus_t cublasGemmBatchedEx_64(cublasHandle_t handle, cublasOperation_t op_a,
                                      cublasOperation_t op_b, std::int64_t m, std::int64_t n,
                                      std::int64_t k, const void* alpha, const void* const a[],
                                      cudaDataType a_type, std::int64_t lda, const void* const b[],
                                      cudaDataType b_type, std::int64_t ldb, const void* beta,
                                      void* const c[], cudaDataType c_type, std::int64_t ldc,
                                      std::int64_t batch, cublasComputeType_t type,
                                      cublasGemmAlgo_t /*algo*/) {
  return queue(handle->card,
               {{static_cast<const void*>(a), a_type, op_a, m, k, lda, 0, true},
                {static_cast<const void*>(b), b_type, op_b, k, n, ldb, 0, true},
                {static_cast<const void*>(c), c_type, CUBLAS_OP_N, m, n, ldc, 0, true},
                batch,
                bits_lost(type)},
               alpha, beta);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = new cublasLtContext{current_card()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns,
                                          std::int64_t leading) {
  return create(layout, Layout{type, static_cast<std::int64_t>(rows),
                               static_cast<std::int64_t>(columns), leading});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description, cublasComputeType_t type,
                                        cudaDataType_t scale_type) {
  require(scale_type == CUDA_R_32F, "only float32 factors are simulated");
  return create(description, Description{type});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) {
  return destroy<Description>(description);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, std::size_t bytes) {
  auto& description = *reinterpret_cast<Description*>(handle);
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return set_field(description.op_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return set_field(description.op_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return set_field(description.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return set_field(description.bias, value, bytes);
    default:
      violation("that attribute is not simulated");
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, std::size_t bytes) {
  require(attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, "that attribute is not simulated");
  return set_field(reinterpret_cast<Preference*>(preference)->workspace_bytes, value, bytes);
}

// cuBLASLt need not have a kernel for every shape. This one has none for a single row or column,
// and all its kernels want the whole workspace.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*description*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t preference, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t results[], int* found) {
  const auto& out = *reinterpret_cast<const Layout*>(c);
  *found = 0;
  if (out.rows == 1 || out.columns == 1) return CUBLAS_STATUS_NOT_SUPPORTED;
  results[0] = {};
  results[0].workspaceSize = reinterpret_cast<const Preference*>(preference)->workspace_bytes;
  results[0].algo.data[0] = results[0].workspaceSize;
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t described,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, std::size_t workspace_bytes, cudaStream_t stream) {
  const auto& description = *reinterpret_cast<const Description*>(described);
  require(c == d && c_layout == d_layout && description.epilogue == CUBLASLT_EPILOGUE_BIAS,
          "only a product in place with a bias is simulated");
  require(workspace_bytes >= algo->data[0] && is_aligned(workspace, 256),
          "the workspace is too small, or not aligned to 256 bytes");
  const Product product{.a = operand_of(a, a_layout, description.op_a),
                        .b = operand_of(b, b_layout, description.op_b),
                        .c = operand_of(d, d_layout, CUBLAS_OP_N),
                        .batch = 1,
                        .lost = bits_lost(description.compute_type),
                        .bias = description.bias};
  require(product.a.rows == product.c.rows && product.a.columns == product.b.rows &&
              product.b.columns == product.c.columns,
          "the layouts of a product do not fit together");
  return queue(handle->card, product, alpha, beta, stream);
}
