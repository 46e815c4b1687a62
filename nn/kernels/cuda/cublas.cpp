#include "nn/kernels/cuda/cublas.h"

#include <mutex>
#include <utility>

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

/// Left at its defaults: the default stream, no atomics and no reduced precision. On one stream
/// cuBLAS then gives the same bits for the same call.
struct Handle {
  std::mutex mutex;
  cublasHandle_t handle = nullptr;

  explicit Handle(Device /*device*/) { check(cublas().cublasCreate(&handle), "start cuBLAS"); }
};

cublasOperation_t operation(const Matrices& matrices) {
  return matrices.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// cuBLAS is column-major, and so sees each matrix transposed: it is asked for B'A' = (AB)'.
void call_cublas(const Gemm& p, Device device) {
  const core::gpu::DeviceScope scope(device);
  auto& [mutex, handle] = core::gpu::per_device<Handle>(device);
  const std::lock_guard lock(mutex);
  const float one = 1;
  const float kept = p.accumulates ? 1 : 0;
  const cublasStatus_t status =
      p.batch == 1
          ? cublas().cublasSgemm_64(handle, operation(p.b), operation(p.a), p.n, p.m, p.k, &one,
                                    p.b.data, p.b.row_stride, p.a.data, p.a.row_stride, &kept,
                                    p.out, p.out_row_stride)
          : cublas().cublasSgemmStridedBatched_64(
                handle, operation(p.b), operation(p.a), p.n, p.m, p.k, &one, p.b.data,
                p.b.row_stride, p.b.batch_stride, p.a.data, p.a.row_stride, p.a.batch_stride, &kept,
                p.out, p.out_row_stride, p.out_batch_stride, p.batch);
  check(status, "multiply matrices");
}

bool is_aligned(const float* data) { return core::gpu::address_of(data) % 256 == 0; }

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

void gemm_on_gpu(Gemm product, Device device) {
  if (!core::deterministic()) return call_cublas(product, device);

  // cuBLAS picks its kernel, and with it the order of sums, by the alignment of the operands. That
  // differs between a tensor of its own and a slice of a bucket or a shard.
  const auto a = align(product.a, product.m, product.k, product.batch, device);
  const auto b = align(product.b, product.k, product.n, product.batch, device);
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
  call_cublas(product, device);
  core::copy({product.out, out.count(), device}, out);
}

}  // namespace tutti::nn::detail
