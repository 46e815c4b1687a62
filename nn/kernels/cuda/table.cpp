// A GPU's kernel table: which of kernels.h does each kernel's work.
#include "nn/kernels/common/table.h"

#include <algorithm>
#include <vector>

#include "core/device/cuda/launch.h"
#include "core/device/cuda/memory.h"
#include "core/device/cuda/per_device.h"
#include "nn/kernels/cuda/cublas.h"
#include "nn/kernels/cuda/kernels.h"

extern "C" const unsigned char tutti_nn_kernels[];

namespace tutti::nn::detail {
namespace {

namespace core = tutti::detail;
using core::divide_up;

/// Whether two of `kernels` write to one element, as for a tensor that is listed twice.
template <class Kernel>
bool writes_overlap(std::span<const Kernel> kernels) {
  std::vector<std::pair<const float*, const float*>> ranges;
  for (const Kernel& kernel : kernels) {
    if (kernel.count > 0) ranges.emplace_back(kernel.written(), kernel.written() + kernel.count);
  }
  std::ranges::sort(ranges);
  const auto overlap = [](const auto& a, const auto& b) { return b.first < a.second; };
  return std::ranges::adjacent_find(ranges, overlap) != ranges.end();
}

/// cuBLAS cannot see how the matrices of a list are aligned, and takes them to allow vector loads.
bool can_be_listed(const ListMatrices::Operand& operand) {
  return is_quad_aligned(operand.data) && operand.sample_stride % kQuad == 0 &&
         operand.head_stride % kQuad == 0;
}

class CudaKernels final : public Kernels {
 public:
  explicit CudaKernels(Device device) : device_(device) {}

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    return core::allocate(device_, bytes);
  }
  void release_cache() override { core::gpu::release_cache(device_); }

  void run(const Gemm& kernel) override {
    if (const bool lacks_bias = gemm_on_gpu(kernel, device_); !lacks_bias) return;
    launch(AddBias{kernel.batch * kernel.m * kernel.n, kernel.out, kernel.bias, kernel.m, kernel.n,
                   kernel.out_row_stride, kernel.out_batch_stride});
  }

  void run(const AttentionBlock& block) override {
    const std::shared_ptr<void> lists = list_matrices(block);
    for (int i = 0; i < block.count; ++i) {
      if (i == block.before_weights) run(block.weights);
      const AttentionBlock::Product& product = block.products[i];
      if (lists == nullptr) {
        for (std::int64_t sample = 0; sample < block.samples; ++sample) run(product.of(sample));
        continue;
      }
      const std::int64_t matrices = block.samples * product.gemm.batch;
      listed_gemms_on_gpu(product.gemm, static_cast<float**>(lists.get()) + matrices * 3 * i,
                          matrices, device_);
    }
  }

  void run(const ScatterRows& kernel) override {
    constexpr std::int64_t kMost = ScatterByFirstUse::kMostIndices;
    for (std::int64_t done = 0; done < kernel.index_count; done += kMost) {
      ScatterRows part = kernel;
      part.in += done * kernel.count;
      part.indices += done;
      part.index_count = std::min(kMost, kernel.index_count - done);
      launch_blocks(ScatterByFirstUse{part.index_count, part});
    }
  }

  void run(const NormWeightGrad& kernel) override {
    const std::int64_t strips = divide_up(kernel.length, kStripColumns);
    launch_blocks(NormWeightStrips{divide_up(kernel.rows, kernel.block) * strips, strips, kernel});
  }

#define TUTTI_LAUNCH(Kernel) \
  void run(const Kernel& kernel) override { launch_elements(kernel); }
  TUTTI_FOR_EACH_ELEMENT_KERNEL(TUTTI_LAUNCH)
#undef TUTTI_LAUNCH

#define TUTTI_LAUNCH(Kernel) \
  void run(const Kernel& kernel) override { launch_blocks(Block##Kernel{kernel}); }
  TUTTI_FOR_EACH_ROW_KERNEL(TUTTI_LAUNCH)
#undef TUTTI_LAUNCH

#define TUTTI_LAUNCH(Kernel)                                                         \
  void run(const Kernel& kernel) override { launch_together<Kernel>({&kernel, 1}); } \
  void run_together(std::span<const Kernel> kernels) override {                      \
    if (!writes_overlap(kernels)) return launch_together(kernels);                   \
    for (const Kernel& kernel : kernels) run(kernel);                                \
  }
  TUTTI_FOR_EACH_BATCHED_KERNEL(TUTTI_LAUNCH)
#undef TUTTI_LAUNCH

 private:
  template <class Kernel>
  void launch(const Kernel& kernel) const {
    core::gpu::launch(tutti_nn_kernels, kernel, device_);
  }

  template <class Kernel>
  void launch_blocks(const Kernel& kernel) const {
    static_assert(std::is_trivially_copyable_v<Kernel>);
    core::gpu::launch_blocks(tutti_nn_kernels, entry_point(kernel), &kernel, kernel.count,
                             kernel.threads(), device_, nullptr);
  }

  template <class Kernel>
  void launch_elements(const Kernel& kernel) const {
    launch(kernel);
  }

  void launch_elements(const Map& kernel) const {
    const Offsets step = kernel.walk.strides[0];
    if (kernel.walk.dims > 1 || step.out != 1 || step.a != 1 || step.b != 1) return launch(kernel);
    launch(MapQuads{divide_up(kernel.count, kQuad), kernel.count, kernel.op, kernel.out, kernel.a,
                    kernel.b, kernel.scalar});
  }

  void launch_elements(const Reduce& kernel) const {
    // A sum of fewer terms than a warp has lanes is best left to one thread.
    if (kernel.count == 0 || std::min(kernel.block, kernel.length) < kWarp) return launch(kernel);
    if (kernel.inner == 1) return launch_blocks(ReduceLines{kernel});
    const std::int64_t strips = divide_up(kernel.inner, kStripColumns);
    launch_blocks(ReduceStrips{kernel.count / kernel.inner * strips, strips, kernel});
  }

  template <class Kernel>
  void launch_together(std::span<const Kernel> kernels) {
    using Part = typename Together<Kernel>::Part;
    std::vector<Part> parts;
    std::int64_t chunks = 0;
    for (const Kernel& kernel : kernels) {
      if (kernel.count > 0) parts.push_back({chunks, kernel});
      chunks += divide_up(kernel.count, Together<Kernel>::kChunk);
    }
    if (parts.empty()) return;
    const std::size_t bytes = parts.size() * sizeof(Part);
    const std::shared_ptr<void> table = allocate(bytes);
    core::copy(ConstView(parts.data(), bytes, DType::UInt8, Device::cpu()),
               View(table.get(), bytes, DType::UInt8, device_));
    launch_blocks(
        Together<Kernel>{chunks, static_cast<const Part*>(table.get()), std::ssize(parts)});
  }

  /// For each product: the addresses of all samples' results, left and right operands. Null if the
  /// samples must go one by one, as in the deterministic mode, where alignment may decide nothing.
  std::shared_ptr<void> list_matrices(const AttentionBlock& block) {
    static_assert(ListMatrices::kMostOperands == 3 * AttentionBlock::kMostProducts);
    if (block.samples == 1 || core::deterministic()) return nullptr;
    ListMatrices kernel{.samples = block.samples, .heads = block.products[0].gemm.batch};
    ListMatrices::Operand* next = kernel.operands;
    for (const auto& [gemm, strides] : std::span(block.products, block.count)) {
      *next++ = {gemm.out, strides.out, gemm.out_batch_stride};
      *next++ = {gemm.a.data, strides.a, gemm.a.batch_stride};
      *next++ = {gemm.b.data, strides.b, gemm.b.batch_stride};
    }
    if (!std::all_of(kernel.operands, next, can_be_listed)) return nullptr;
    kernel.count = (next - kernel.operands) * kernel.samples * kernel.heads;
    std::shared_ptr<void> lists = allocate(kernel.count * sizeof(float*));
    kernel.out = static_cast<const float**>(lists.get());
    launch(kernel);
    return lists;
  }

  Device device_;
};

}  // namespace

Kernels& cuda_kernels(int index) { return core::gpu::per_device<CudaKernels>(Device::cuda(index)); }

}  // namespace tutti::nn::detail
