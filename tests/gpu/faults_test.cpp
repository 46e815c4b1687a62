// Failures while NCCL is at work: the same errors as on the CPU, and no wrong number in silence.
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string>

#include <gtest/gtest.h>

#include <tutti/nn.h>

#include "core/device/cuda/driver.h"
#include "tests/gpu/gpus.h"
#include "tests/gpu/survivors.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/ranks.h"

extern "C" const unsigned char tutti_nccl_kernels[];

namespace tutti::test {
namespace {

TEST(NcclFaults, SurvivorsNameAKilledRank) {
  TUTTI_NEEDS_GPUS(3);
  for (const int healthy_calls : {0, 2}) {
    expect_survivors(3, 2, [&](Communicator& world) {
      const OnGpu<float> data({1, 2}, world.device());
      for (int call = 0; call < healthy_calls; ++call) world.all_reduce(data.view());
      data.read();
      world.barrier();
      if (world.rank() == 1) std::raise(SIGKILL);
      const Error error =
          expect_error(ErrorKind::RankLost, {"rank 1"}, [&] { world.all_reduce(data.view()); });
      EXPECT_EQ(error.ranks(), std::vector{1});
    });
  }
}

TEST(NcclFaults, RankThatLeavesEarlyIsNamedInEveryGroup) {
  TUTTI_NEEDS_GPUS(3);
  expect_survivors(3, 3, [](Communicator& world) {
    const Communicator twin = world.split(0);
    const OnGpu<float> first({1, 2}, world.device());
    const OnGpu<float> second({3, 4}, world.device());
    world.all_reduce(first.view());
    twin.all_reduce(second.view());
    second.read();
    if (world.rank() == 0) return;
    expect_error(ErrorKind::RankLost, {"rank 0"}, [&] {
      Work one = world.all_reduce_async(first.view());
      twin.all_reduce(second.view());
    });
  });
}

TEST(NcclFaults, LateRankIsNamedAtTheTimeout) {
  TUTTI_NEEDS_GPUS(2);
  const Tally timed_out;
  expect_survivors(2, 2, [&](Communicator& world) {
    const OnGpu<float> data({1, 2}, world.device());
    EXPECT_TRUE(world.rank() == 0 || eventually([&] { return timed_out.count() > 0; }));
    const Error error = expect_error(ErrorKind::Timeout, {"rank 1 did not arrive"}, [&] {
      world.all_reduce(data.view(), Op::Sum, {.timeout = Seconds(0.5)});
    });
    timed_out.add_if_passing();
    EXPECT_EQ(error.ranks(), std::vector{1});
  });
}

TEST(NcclFaults, RankLostAfterTheCallReturnedFailsTheNextWait) {
  TUTTI_NEEDS_SIMULATOR();
  expect_survivors(3, 2, [](Communicator& world) {
    const OnGpu<float> data({1, 2}, world.device());
    drive_alone(true);  // Rank 2 never waits for its GPU, which so never gets to the call.
    world.all_reduce(data.view());
    world.barrier();
    if (world.rank() == 2) std::raise(SIGKILL);
    expect_error(ErrorKind::RankLost, {"rank 2"}, [&] { data.read(); });
    expect_error(ErrorKind::RankLost, {"rank 2"}, [&] { world.barrier(); });
    EXPECT_EQ(OnGpu<float>({3}, world.device()).read(), std::vector<float>{3});
  });
}

TEST(NcclFaults, MismatchShowsBothCalls) {
  TUTTI_NEEDS_GPUS(3);
  expect_survivors(3, 3, [](Communicator& world) {
    const OnGpu<float> data({1, 2}, world.device());
    world.all_reduce(data.view());
    const Error error = expect_error(
        ErrorKind::Mismatch, {"float32[2], sum", "float32[2], product", "faults_test.cpp"},
        [&] { world.all_reduce(data.view(), world.rank() == 2 ? Op::Product : Op::Sum); });
    EXPECT_EQ(error.ranks(), std::vector{2});
  });
}

TEST(NcclFaults, CpuMemoryAgainstGpuMemoryIsAMismatch) {
  TUTTI_NEEDS_GPUS(2);
  expect_survivors(2, 2, [](Communicator& world) {
    std::vector<float> values = {1, 2};
    const OnGpu<float> data(values, world.device());
    expect_error(ErrorKind::Mismatch, {"GPU"},
                 [&] { world.all_reduce(world.rank() == 0 ? View(values) : data.view()); });
  });
}

TEST(NcclFaults, LargeMessageThatNobodyReceivesTimesOut) {
  TUTTI_NEEDS_GPUS(2);
  expect_survivors(2, 2, [](Communicator& world) {
    const OnGpu<float> data(std::vector<float>(100'000), world.device());
    const Error error = expect_error(ErrorKind::Timeout, {"rank 1 did not arrive", "send("}, [&] {
      if (world.rank() == 0) world.send(data.view(), 1, {.timeout = Seconds(1)});
      world.close();
    });
    EXPECT_EQ(error.ranks(), std::vector{1});
  });
}

TEST(NcclFaults, ExitFinishesTheCallsThatHaveReturned) {
  TUTTI_NEEDS_GPUS(2);
  expect_survivors(2, 1, [](Communicator& world) {
    const OnGpu<float> data({1, 2}, world.device());
    world.all_reduce(data.view());
    data.read();
    world.all_reduce(data.view());
    if (world.rank() == 1) std::exit(0);
    EXPECT_EQ(data.read(), (std::vector<float>{4, 8}));
  });
}

TEST(NcclFaults, BackwardBesideALateRankTimesOut) {
  TUTTI_NEEDS_SIMULATOR();
  const Tally timed_out;
  const auto body = [&](Communicator& world) {
    const auto layer = std::make_shared<nn::Linear>(4, 3);
    layer->to(world.device());
    nn::DistributedDataParallel model(layer, world, {.bucket_bytes = 1});
    const nn::Tensor loss = nn::sum(model(nn::ones({2, 4}, DType::Float32, world.device())));
    loss.item();
    EXPECT_TRUE(world.rank() == 0 || eventually([&] { return timed_out.count() > 0; }));
    expect_error(ErrorKind::Timeout, {"rank 1 did not arrive"}, [&] { loss.backward(); });
    timed_out.add_if_passing();
  };
  expect_survivors(2, 2, body, Seconds(5));
}

/// With NCCL_HOSTID set, each rank gets a value of its own, so that NCCL lets them share a card.
int gpus_for_two_ranks() {
  if (std::getenv("NCCL_HOSTID") == nullptr) return 2;
  const auto rename = [] { setenv("NCCL_HOSTID", std::to_string(getpid()).c_str(), 1); };
  EXPECT_EQ(pthread_atfork(nullptr, nullptr, rename), 0);
  return 1;
}

/// Makes an all-reduce whose kernel waits for rank 1, which comes only after `meanwhile`.
void beside_a_waiting_kernel(const std::function<void(Communicator&)>& meanwhile) {
  const Tally is_over;
  expect_survivors(2, 2, [&](Communicator& world) {
    const OnGpu<float> data({1, 2}, world.device());
    nn::ones({1}, DType::Float32, world.device());
    world.all_reduce(data.view());
    data.read();
    EXPECT_TRUE(world.rank() == 0 || eventually([&] { return is_over.count() > 0; }));
    const Error error = expect_error(ErrorKind::Timeout, {"rank 1 did not arrive"}, [&] {
      Work work = world.all_reduce_async(data.view(), Op::Sum, {.timeout = Seconds(1)});
      usleep(200'000);  // For the launch, which another thread makes.
      meanwhile(world);
      work.wait();
    });
    EXPECT_EQ(error.ranks(), std::vector{1});
    is_over.add_if_passing();
  });
}

// As cuBLAS or the program may do at any time. It can block every CUDA call of the process.
TEST(KernelLoad, BesideAWaitingNcclKernelEndsAtTheTimeout) {
  const int gpus = gpus_for_two_ranks();
  TUTTI_NEEDS_GPUS(gpus);
  beside_a_waiting_kernel([](Communicator& world) {
    const detail::gpu::DeviceScope scope(world.device());
    const detail::gpu::Driver& driver = detail::gpu::driver();
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    EXPECT_EQ(driver.cuModuleLoadData(&module, tutti_nccl_kernels), CUDA_SUCCESS);
    EXPECT_EQ(driver.cuModuleGetFunction(&function, module, "tutti_CombineSlices"), CUDA_SUCCESS);
  });
}

TEST(KernelLoad, OfTuttisOwnIsOverBeforeNcclStarts) {
  const int gpus = gpus_for_two_ranks();
  TUTTI_NEEDS_GPUS(gpus);
  beside_a_waiting_kernel([](Communicator& world) {
    const nn::Tensor ones = nn::ones({4}, DType::Float32, world.device());
    EXPECT_EQ(nn::sum(nn::relu(ones)).item(), 4);
    EXPECT_TRUE(!on_simulator() || count_of("loads beside NCCL") == 0);
  });
}

TEST(NcclFaults, ErrorInsideNcclReachesEveryRank) {
  TUTTI_NEEDS_SIMULATOR();
  expect_survivors(3, 3, [](Communicator& world) {
    if (world.rank() == 1) setenv("TUTTI_SIMULATOR_FAILING_LAUNCH", "2", 1);
    const OnGpu<float> data({1, 2}, world.device());
    expect_error(ErrorKind::System, {"rank 1 failed on cuda:1", "network error"}, [&] {
      world.all_reduce(data.view());
      world.all_reduce(data.view());
      data.read();
    });
  });
}

}  // namespace
}  // namespace tutti::test
