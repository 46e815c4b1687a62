// Running a test's body on GPUs, real or simulated. It always runs in a child: a process that has
// started CUDA can fork no more ranks.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <gtest/gtest.h>

#include <tutti/view.h>

#include "core/device/device.h"

namespace tutti::test {

/// How many GPUs a child of this process sees.
int visible_gpus();
bool on_simulator();

#define TUTTI_NEEDS_GPUS(count) \
  if (::tutti::test::visible_gpus() < (count)) GTEST_SKIP() << "needs " << (count) << " GPU(s)"
#define TUTTI_NEEDS_SIMULATOR()                                                         \
  if (!::tutti::test::on_simulator()) GTEST_SKIP() << "runs on the GPU simulator only"; \
  TUTTI_NEEDS_GPUS(4)

/// See simulator/controls.h.
int host_waits();
int event_waits();
long count_of(const char* what);
void drive_alone(bool on);
void drop_event_wait(int n);
void drop_barrier(int n);

/// Elements in GPU memory.
template <class T>
class OnGpu {
 public:
  OnGpu(const std::vector<T>& values, Device device)
      : memory_(detail::allocate(device, values.size() * sizeof(T))),
        view_(static_cast<T*>(memory_.get()), values.size(), device) {
    detail::copy(values, view_);
  }

  View view() const { return view_; }
  T* data() const { return static_cast<T*>(view_.data()); }

  std::vector<T> read() const {
    std::vector<T> values(view_.count());
    detail::copy(view_, values);
    return values;
  }

 private:
  std::shared_ptr<void> memory_;
  View view_;
};

/// Distinct values of both signs, whose sums depend on their order.
std::vector<float> random_floats(std::size_t count, std::uint32_t seed);

}  // namespace tutti::test
