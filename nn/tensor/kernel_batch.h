#pragma once

#include <tuple>
#include <vector>

#include "nn/kernels/common/table.h"

namespace tutti::nn::detail {

/// Gathers a kernel's work on many tensors, so that a GPU does it in one launch. The CPU does each
/// at once. Call `run` before anything uses the results, and keep the memory until then.
class KernelBatch {
 public:
  template <class Kernel>
  void add(Device device, const Kernel& kernel) {
    if (device.is_cpu()) return cpu_kernels().run(kernel);
    if (device != device_) run();
    device_ = device;
    std::get<std::vector<Kernel>>(waiting_).push_back(kernel);
  }

  void run() {
    std::apply([this](auto&... lists) { (run_list(lists), ...); }, waiting_);
  }

 private:
  template <class Kernel>
  void run_list(std::vector<Kernel>& list) const {
    if (!list.empty()) kernels(device_).run_together(list);
    list.clear();
  }

  Device device_ = {};
  std::tuple<std::vector<SgdUpdate>, std::vector<AdamUpdate>, std::vector<SquareSums>,
             std::vector<ScaleBy>>
      waiting_;
};

}  // namespace tutti::nn::detail
