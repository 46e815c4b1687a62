#include "tests/gpu/bench.h"

#include <cmath>

#include "tests/nn/support.h"

namespace tutti::test {

void expect_same_as_cpu(float tolerance, const std::function<void(Bench&)>& work) {
  TUTTI_NEEDS_GPUS(1);
  on_ranks(1, [&](Communicator& world) {
    Bench cpu(Device::cpu());
    Bench gpu(world.device());
    ASSERT_FALSE(world.device().is_cpu());
    work(cpu);
    work(gpu);
    const std::vector<float> expected = cpu.results();
    const std::vector<float> actual = gpu.results();
    ASSERT_FALSE(expected.empty());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
      ASSERT_NEAR(actual[i], expected[i], tolerance * (1 + std::abs(expected[i]))) << "at " << i;
    }
  });
}

void expect_same_tensors_as_cpu(float tolerance,
                                const std::function<std::vector<nn::Tensor>(Device)>& work) {
  TUTTI_NEEDS_GPUS(1);
  on_ranks(1, [&](Communicator& world) {
    const std::vector<nn::Tensor> expected = work(Device::cpu());
    const std::vector<nn::Tensor> actual = work(world.device());
    ASSERT_FALSE(expected.empty());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_FALSE(actual[i].device().is_cpu());
      EXPECT_TRUE(is_close(actual[i], expected[i], tolerance)) << "tensor " << i;
    }
  });
}

}  // namespace tutti::test
