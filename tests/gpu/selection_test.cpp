// The GPU's kernels for counting, comparing and choosing, against the CPU's.
#include <sstream>

#include "tests/gpu/bench.h"
#include "tests/nn/support.h"

namespace tutti::test {
namespace {

using namespace nn;

TEST(GpuSelection, GivesTheCpusValuesAndGradients) {
  expect_same_tensors_as_cpu(kExact, [](Device device) {
    const Tensor x = values({5, 37, 3}, 1).to(device).set_requires_grad();
    const Tensor y = values({37, 1}, 2).to(device).set_requires_grad();
    const Tensor indices = labels(750, 3, 37).reshape({5, 50, 3}).to(device);
    const Tensor picked = gather(where(lt(x, y), x, y), 1, indices);
    picked.backward(values(picked.shape(), 4).to(device));
    std::vector<Tensor> results = {picked, x.grad(), y.grad()};
    for (const DType dtype : {DType::UInt8, DType::Float16, DType::Int32, DType::Int64}) {
      const Tensor counted = arange(37, dtype, device);
      results.push_back(where(ge(counted, 9.5), counted, 2));
      results.push_back(gather(counted, 0, indices.reshape({-1})));
    }
    return results;
  });
}

TEST(GpuSelection, ABadIndexGivesNanAndNoGradient) {
  TUTTI_NEEDS_GPUS(1);
  on_ranks(1, [](Communicator& world) {
    const Tensor x = tensor({4, 5}, {2}, world.device()).set_requires_grad();
    const Tensor picked = gather(x, 0, integers({1, 2, -1}, {3}).to(world.device()));
    EXPECT_EQ((std::ostringstream() << picked).str(), "[ 5., nan, nan]");
    sum(picked).backward();
    EXPECT_THAT(x.grad().to_vector(), ::testing::ElementsAre(0, 1));
  });
}

}  // namespace
}  // namespace tutti::test
