#include "nn/kernels/cuda/cublas.h"

#include <mutex>
#include <utility>

#include <tutti/nn/ops.h>

#include "core/base/fail.h"
#include "core/device/cuda/driver.h"
#include "core/device/cuda/per_device.h"

namespace tutti::nn::detail {
namespace {

namespace core = tutti::detail;

const Cublas& cublas() {
  static const Cublas& table = *new Cublas;
  return table;
}

void check(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  core::fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::Unavailable : ErrorKind::System,
             "cannot {}: {}", action, cublas().cublasGetStatusString(status));
}

/// Left at its defaults: the default stream and no atomics. On one stream cuBLAS then gives the
/// same bits for the same call.
struct Handle {
  std::mutex mutex;
  cublasHandle_t handle = nullptr;

  explicit Handle(Device /*device*/) { check(cublas().cublasCreate(&handle), "start cuBLAS"); }
};

struct LtHandle {
  /// What NVIDIA recommends for its newer cards.
  static constexpr std::uint64_t kWorkspaceBytes = 32 << 20;

  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  /// Threads can share it, since their products run one after another on the default stream.
  std::shared_ptr<void> workspace;

  explicit LtHandle(Device device) : workspace(core::allocate(device, kWorkspaceBytes)) {
    check(cublas().cublasLtCreate(&handle), "start cuBLASLt");
    check(cublas().cublasLtMatmulPreferenceCreate(&preference), "start cuBLASLt");
    check(cublas().cublasLtMatmulPreferenceSetAttribute(preference,
                                                        CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                        &kWorkspaceBytes, sizeof kWorkspaceBytes),
          "start cuBLASLt");
  }
};

constexpr float kOne = 1;
constexpr float kZero = 0;

const float* share_kept(const Gemm& product) { return product.accumulates ? &kOne : &kZero; }

cublasComputeType_t compute_type() {
  const Precision precision = matmul_precision();
  if (precision == Precision::Float32) return CUBLAS_COMPUTE_32F;
  return precision == Precision::TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F_FAST_16BF;
}

cublasOperation_t operation(const Matrices& matrices) {
  return matrices.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

bool is_aligned(const float* data) { return core::gpu::address_of(data) % 256 == 0; }

// cuBLAS is column-major, and so sees each matrix transposed: it is asked for B'A' = (AB)'.

void multiply_without_bias(const Gemm& p, Device device) {
  auto& [mutex, handle] = core::gpu::per_device<Handle>(device);
  const std::lock_guard lock(mutex);
  const cublasStatus_t status =
      p.batch == 1
          ? cublas().cublasGemmEx_64(handle, operation(p.b), operation(p.a), p.n, p.m, p.k, &kOne,
                                     p.b.data, CUDA_R_32F, p.b.row_stride, p.a.data, CUDA_R_32F,
                                     p.a.row_stride, share_kept(p), p.out, CUDA_R_32F,
                                     p.out_row_stride, compute_type(), CUBLAS_GEMM_DEFAULT)
          : cublas().cublasGemmStridedBatchedEx_64(
                handle, operation(p.b), operation(p.a), p.n, p.m, p.k, &kOne, p.b.data, CUDA_R_32F,
                p.b.row_stride, p.b.batch_stride, p.a.data, CUDA_R_32F, p.a.row_stride,
                p.a.batch_stride, share_kept(p), p.out, CUDA_R_32F, p.out_row_stride,
                p.out_batch_stride, p.batch, compute_type(), CUBLAS_GEMM_DEFAULT);
  check(status, "multiply matrices");
}

/// For a matrix of `rows` by `columns` as multiplied.
auto layout_of(const Matrices& matrix, std::int64_t rows, std::int64_t columns) {
  if (matrix.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublas().cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, columns, rows, matrix.row_stride),
        "describe a matrix");
  return std::unique_ptr<cublasLtMatrixLayoutOpaque_t, decltype(&cublasLtMatrixLayoutDestroy)>(
      layout, cublas().cublasLtMatrixLayoutDestroy);
}

auto describe_with_bias(const Gemm& p) {
  cublasLtMatmulDesc_t made = nullptr;
  check(cublas().cublasLtMatmulDescCreate(&made, compute_type(), CUDA_R_32F), "describe a product");
  std::unique_ptr<cublasLtMatmulDescOpaque_t, decltype(&cublasLtMatmulDescDestroy)> description(
      made, cublas().cublasLtMatmulDescDestroy);
  const auto set = [&]<class Value>(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check(cublas().cublasLtMatmulDescSetAttribute(made, attribute, static_cast<const void*>(&value),
                                                  sizeof(Value)),
          "describe a product");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, operation(p.b));
  set(CUBLASLT_MATMUL_DESC_TRANSB, operation(p.a));
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias);
  return description;
}

/// Saves a pass over the result. Does nothing, and gives false, if cuBLASLt has no kernel for it.
bool multiply_with_bias(const Gemm& p, Device device) {
  // Its choice of kernel takes this alignment for granted.
  if (p.batch > 1 || !is_aligned(p.a.data) || !is_aligned(p.b.data) || !is_aligned(p.out) ||
      !is_aligned(p.bias)) {
    return false;
  }
  const auto& [handle, preference, workspace] = core::gpu::per_device<LtHandle>(device);
  const auto description = describe_with_bias(p);
  const auto a = layout_of(p.a, p.m, p.k);
  const auto b = layout_of(p.b, p.k, p.n);
  const auto out = layout_of({p.out, p.out_row_stride}, p.m, p.n);
  cublasLtMatmulHeuristicResult_t choice = {};
  int found = 0;
  const cublasStatus_t status =
      cublas().cublasLtMatmulAlgoGetHeuristic(handle, description.get(), b.get(), a.get(),
                                              out.get(), out.get(), preference, 1, &choice, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0) return false;
  check(cublas().cublasLtMatmul(handle, description.get(), &kOne, p.b.data, b.get(), p.a.data,
                                a.get(), share_kept(p), p.out, out.get(), p.out, out.get(),
                                &choice.algo, workspace.get(), LtHandle::kWorkspaceBytes, nullptr),
        "multiply matrices");
  return true;
}

/// Gives what `gemm_on_gpu` does.
bool call_cublas(const Gemm& product, Device device) {
  const core::gpu::DeviceScope scope(device);
  if (product.bias != nullptr && multiply_with_bias(product, device)) return false;
  multiply_without_bias(product, device);
  return product.bias != nullptr;
}

/// Points `matrices`, of `rows` by `columns` as multiplied, at an aligned copy if they need one.
std::shared_ptr<void> align(Matrices& matrices, std::int64_t rows, std::int64_t columns,
                            std::int64_t batch, Device device) {
  if (is_aligned(matrices.data)) return nullptr;
  if (matrices.transposed) std::swap(rows, columns);
  const std::size_t count =
      (batch - 1) * matrices.batch_stride + (rows - 1) * matrices.row_stride + columns;
  std::shared_ptr<void> memory = core::allocate(device, count * sizeof(float));
  auto* aligned = static_cast<float*>(memory.get());
  core::copy({matrices.data, count, device}, {aligned, count, device});
  matrices.data = aligned;
  return memory;
}

}  // namespace

bool gemm_on_gpu(Gemm product, Device device) {
  if (!core::deterministic()) return call_cublas(product, device);

  // cuBLAS picks its kernel, and with it the order of sums, by the alignment of the operands. That
  // differs between a tensor of its own and a slice of a bucket or a shard.
  const auto a = align(product.a, product.m, product.k, product.batch, device);
  const auto b = align(product.b, product.k, product.n, product.batch, device);
  Matrices bias{product.bias, product.n};
  const auto aligned_bias = align(bias, 1, product.n, 1, device);
  product.bias = bias.data;
  if (is_aligned(product.out)) return call_cublas(product, device);
  const View out(product.out,
                 (product.batch - 1) * product.out_batch_stride +
                     (product.m - 1) * product.out_row_stride + product.n,
                 device);
  const std::shared_ptr<void> result = core::allocate(device, out.size_bytes());
  product.out = static_cast<float*>(result.get());
  if (product.accumulates ||
      std::cmp_not_equal(out.count(), product.batch * product.m * product.n)) {
    core::copy(out, {product.out, out.count(), device});
  }
  const bool lacks_bias = call_cublas(product, device);
  core::copy({product.out, out.count(), device}, out);
  return lacks_bias;
}

void listed_gemms_on_gpu(const Gemm& model, float* const* lists, std::int64_t count,
                         Device device) {
  const core::gpu::DeviceScope scope(device);
  auto& [mutex, handle] = core::gpu::per_device<Handle>(device);
  const std::lock_guard lock(mutex);
  const auto* out = reinterpret_cast<void* const*>(lists);
  check(cublas().cublasGemmBatchedEx_64(
            handle, operation(model.b), operation(model.a), model.n, model.m, model.k, &kOne,
            out + 2 * count, CUDA_R_32F, model.b.row_stride, out + count, CUDA_R_32F,
            model.a.row_stride, share_kept(model), out, CUDA_R_32F, model.out_row_stride, count,
            compute_type(), CUBLAS_GEMM_DEFAULT),
        "multiply matrices");
}

}  // namespace tutti::nn::detail
