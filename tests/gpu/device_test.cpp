#include "core/device/device.h"

#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include <gtest/gtest.h>

#include "backends/cuda/nccl_api.h"
#include "core/device/cuda/driver.h"
#include "nn/kernels/cuda/cublas.h"
#include "tests/gpu/gpus.h"
#include "tests/support/errors.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

constexpr Device kGpu = Device::cuda(0);

void in_child(const std::function<void()>& body) {
  on_ranks(1, [&](Communicator& /*alone*/) { body(); });
}

// The tables take their types from the real headers; this finds each entry in the real libraries.
TEST(Libraries, HaveEveryFunctionOfTheTables) {
  using detail::gpu::Library;
  for (const char* file : {TUTTI_DRIVER_STUB, TUTTI_CUBLAS_LIBRARY, TUTTI_NCCL_LIBRARY}) {
    if (access(file, R_OK) != 0) GTEST_SKIP() << "the toolkit lacks a library: " << file;
  }
  EXPECT_NE(detail::gpu::Driver{Library(TUTTI_DRIVER_STUB)}.cuLaunchKernel, nullptr);
  EXPECT_NE(nn::detail::Cublas{Library(TUTTI_CUBLAS_LIBRARY)}.cublasCreate, nullptr);
  EXPECT_NE(detail::Nccl{Library(TUTTI_NCCL_LIBRARY)}.ncclAllReduce, nullptr);
  expect_error(ErrorKind::Unavailable, {"too old", "ncclGetVersion"},
               [] { const detail::Nccl table{Library("libm.so.6")}; });
  expect_error(ErrorKind::Unavailable, {"libabsent.so", "LD_LIBRARY_PATH"},
               [] { const Library library("libabsent.so", "/nowhere"); });
}

TEST(GpuMemory, CopiesSurviveTheirSourceAndCrossPieces) {
  TUTTI_NEEDS_GPUS(1);
  in_child([] {
    const std::vector<float> values = random_floats(2'500'001, 1);
    const OnGpu<float> first(std::vector<float>(values), kGpu);
    const OnGpu<float> second(std::vector<float>(values.size()), kGpu);
    detail::copy(first.view(), second.view());
    detail::zero(first.view().slice(1, 2));
    EXPECT_TRUE(second.read() == values);
    const std::vector<float> zeroed = first.read();
    EXPECT_EQ(std::vector(zeroed.begin(), zeroed.begin() + 4),
              (std::vector<float>{values[0], 0, 0, values[3]}));
  });
}

TEST(GpuMemory, CopiesBetweenCards) {
  TUTTI_NEEDS_GPUS(2);
  in_child([] {
    const OnGpu<int> from({1, 2, 3}, kGpu);
    const OnGpu<int> to({0, 0, 0}, Device::cuda(1));
    detail::copy(from.view(), to.view());
    EXPECT_EQ(to.read(), (std::vector{1, 2, 3}));
  });
}

TEST(GpuMemory, DroppedBlockIsReusedBehindItsWork) {
  TUTTI_NEEDS_GPUS(1);
  in_child([] {
    const OnGpu<int> kept({0, 0}, kGpu);
    const void* address = nullptr;
    {
      const OnGpu<int> dropped({1, 2}, kGpu);
      address = dropped.data();
      detail::copy(dropped.view(), kept.view());
    }
    const OnGpu<int> next({3, 4, 5}, kGpu);
    EXPECT_EQ(next.data(), address);
    EXPECT_EQ(next.read(), (std::vector{3, 4, 5}));
    EXPECT_EQ(kept.read(), (std::vector{1, 2}));
  });
}

TEST(GpuMemory, UploadsRunAheadWithoutOverwritingEachOther) {
  TUTTI_NEEDS_GPUS(1);
  in_child([] {
    constexpr int kBatches = 200;  // More than may be in flight at once.
    std::vector<int> expected(kBatches);
    const OnGpu<int> seen(expected, kGpu);
    for (int batch = 0; batch < kBatches; ++batch) {
      expected[batch] = batch * 7;
      const auto memory = detail::upload({&expected[batch], 1}, kGpu);
      detail::copy({static_cast<int*>(memory.get()), 1, kGpu}, seen.view().slice(batch, 1));
    }
    EXPECT_EQ(seen.read(), expected);
  });
}

TEST(GpuMemory, RunningOutIsAnErrorAfterWhichWorkGoesOn) {
  TUTTI_NEEDS_GPUS(1);
  in_child([] {
    expect_error(ErrorKind::Unavailable, {"cuda:0", "out of memory", "smaller"},
                 [] { detail::allocate(kGpu, std::size_t{1} << 44); });
    EXPECT_EQ(OnGpu<int>({5}, kGpu).read(), std::vector{5});
  });
}

TEST(GpuMemory, CacheGivesWayWhenTheCardIsFull) {
  TUTTI_NEEDS_SIMULATOR();
  in_child([] {  // The simulated card has 1 GiB.
    EXPECT_NE(detail::allocate(kGpu, std::size_t{600} << 20), nullptr);
    EXPECT_NE(detail::allocate(kGpu, std::size_t{800} << 20), nullptr);
  });
}

TEST(Simulator, FaultsWhenTheHostTouchesGpuMemory) {
  TUTTI_NEEDS_SIMULATOR();
  const auto touch = [] {
    const OnGpu<int> number({7}, kGpu);
    std::cerr << "copied " << number.read()[0] << '\n';
    std::cerr << "touched " << *number.data();
    std::_Exit(0);
  };
  EXPECT_DEATH(touch(), "copied 7");
}

}  // namespace
}  // namespace tutti::test
