#include "nn/kernels/common/table.h"

#include "core/device/cuda/launch.h"
#include "core/device/cuda/memory.h"
#include "core/device/cuda/per_device.h"
#include "nn/kernels/cuda/cublas.h"
#include "nn/kernels/cuda/kernels.h"

extern "C" const unsigned char tutti_nn_kernels[];

namespace tutti::nn::detail {
namespace {

namespace core = tutti::detail;

class CudaKernels final : public Kernels {
 public:
  explicit CudaKernels(Device device) : device_(device) {}

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    return core::allocate(device_, bytes);
  }
  void release_cache() override { core::gpu::release_cache(device_); }

  void run(const Gemm& kernel) override {
    gemm_on_gpu(kernel, device_);
    if (kernel.bias == nullptr) return;
    launch(AddBias{kernel.batch * kernel.m * kernel.n, kernel.out, kernel.bias, kernel.m, kernel.n,
                   kernel.out_row_stride, kernel.out_batch_stride});
  }
#define TUTTI_LAUNCH(Kernel) \
  void run(const Kernel& kernel) override { launch(kernel); }
  TUTTI_FOR_EACH_KERNEL(TUTTI_LAUNCH)
#undef TUTTI_LAUNCH

 private:
  template <class Kernel>
  void launch(const Kernel& kernel) const {
    core::gpu::launch(tutti_nn_kernels, kernel, device_);
  }

  Device device_;
};

}  // namespace

Kernels& cuda_kernels(int index) { return core::gpu::per_device<CudaKernels>(Device::cuda(index)); }

}  // namespace tutti::nn::detail
