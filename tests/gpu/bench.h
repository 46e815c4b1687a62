// Running kernels on a GPU and on the CPU, with the same inputs.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <tutti/nn/tensor.h>

#include "nn/kernels/common/table.h"
#include "tests/gpu/gpus.h"

namespace tutti::test {

/// A kernel's buffers on one device.
class Bench {
 public:
  explicit Bench(Device device) : device_(device) {}

  template <class T>
  T* put(const std::vector<T>& values) {
    memory_.push_back(tutti::detail::upload(values, device_));
    return static_cast<T*>(memory_.back().get());
  }
  /// Random floats, which are compared afterwards. They start `shift` floats into their memory.
  float* floats(std::size_t count, std::size_t shift = 0) {
    std::vector<float> values = random_floats(count, memory_.size());
    values.insert(values.begin(), shift, 0);
    float* data = put(values) + shift;
    compared_.emplace_back(data, count, device_);
    return data;
  }
  template <class Kernel>
  void run(const Kernel& kernel) const {
    nn::detail::kernels(device_).run(kernel);
  }
  template <class Kernel>
  void run_together(const std::vector<Kernel>& kernels) const {
    nn::detail::kernels(device_).run_together(kernels);
  }

  std::vector<float> results() const {
    std::vector<float> all;
    for (const View& view : compared_) {
      all.resize(all.size() + view.count());
      tutti::detail::copy(view, std::span(all).last(view.count()));
    }
    return all;
  }

 private:
  Device device_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<View> compared_;
};

/// The GPU's own exp, log and the like may differ from the CPU's in the last bits.
inline constexpr float kExact = 0;
inline constexpr float kLibraryFunctions = 2e-6F;
/// A block adds up in another order than the CPU.
inline constexpr float kOtherOrder = 1e-5F;

/// Runs `work` on both, and compares all that it took from `Bench::floats`. Skips without a GPU.
void expect_same_as_cpu(float tolerance, const std::function<void(Bench&)>& work);
/// The same for whole operations: compares the tensors that `work` gives on each device.
void expect_same_tensors_as_cpu(float tolerance,
                                const std::function<std::vector<nn::Tensor>(Device)>& work);

}  // namespace tutti::test
