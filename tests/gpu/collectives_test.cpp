// What is special to collectives on GPUs. Their results are the conformance suite's business.
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include <gtest/gtest.h>

#include "backends/cuda/nccl_kernels.h"
#include "core/device/cuda/stream.h"
#include "core/reduce/reduce.h"
#include "tests/gpu/gpus.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/ranks.h"

namespace tutti::test {
namespace {

std::vector<float> ramp(std::size_t count, float start) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = start + static_cast<float>(i % 1000);
  return values;
}

std::vector<float> doubled(std::vector<float> values) {
  for (float& value : values) value *= 2;
  return values;
}

/// Eleven runs of `count` elements, of which the floats hold a NaN.
std::vector<std::byte> sample(DType dtype, std::size_t count) {
  std::vector<float> values = random_floats(11 * count, 1);
  values[count + 1] = std::numeric_limits<float>::quiet_NaN();
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto put = [&](auto value) {
      std::memcpy(&bytes[i * size_of(dtype)], &value, size_of(dtype));
    };
    if (dtype == DType::Float16) put(float16(values[i]));
    if (dtype == DType::BFloat16) put(bfloat16(values[i]));
    if (dtype == DType::Float32) put(values[i]);
    if (dtype == DType::Float64) put(values[i] / 3.0);
    if (!is_float(dtype)) put(dtype == DType::Bool ? values[i] > 0 : i * 0x9E3779B97F4A7C15 | 1);
  }
  return bytes;
}

TEST(CombineSlices, GivesTheBitsOfTheCpuKernels) {
  constexpr std::size_t kCount = 70;
  for (int type = 0; type <= static_cast<int>(DType::Bool); ++type) {
    const auto dtype = static_cast<DType>(type);
    const std::vector<std::byte> in = sample(dtype, kCount);
    const std::size_t bytes = kCount * size_of(dtype);
    for (const Op op :
         {Op::Sum, Op::Mean, Op::Min, Op::Max, Op::Product, Op::And, Op::Or, Op::Xor}) {
      if (is_float(dtype) ? op >= Op::And : op == Op::Mean) continue;
      std::vector<const std::byte*> inputs;
      for (int slices = 1; slices <= 11; ++slices) {
        inputs.push_back(in.data() + (slices - 1) * bytes);
        std::vector<std::byte> expected(bytes), actual(bytes);
        detail::reduce({dtype, op, slices}, inputs, std::array{expected.data()}, kCount);
        const detail::CombineSlices kernel{kCount, actual.data(), in.data(), slices, dtype,
                                           op,     slices};
        for (std::int64_t i = 0; i < kernel.count; ++i) kernel(i);
        EXPECT_TRUE(actual == expected)
            << to_string(op) << " of " << slices << ' ' << to_string(dtype);
      }
    }
  }
}

TEST(Nccl, ReproducibleSumsHaveTheBitsOfTheCpu) {
  TUTTI_NEEDS_GPUS(3);
  on_ranks(3,
           [](Communicator& world) {
             // Longer than the scratch memory, and not divisible by the ranks.
             std::vector<float> values = random_floats(9'000'001, world.rank());
             const OnGpu<float> data(values, world.device());
             world.all_reduce(values, Op::Mean);
             world.all_reduce(data.view(), Op::Mean);
             EXPECT_TRUE(data.read() == values);
           },
           {.backend = "nccl", .reproducible = true});
}

TEST(Nccl, MeanOnOneRankKeepsItsTrailingElements) {
  TUTTI_NEEDS_GPUS(1);
  on_ranks(1,
           [](Communicator& world) {
             const std::vector<float> values = random_floats(1'048'584, 1);
             const OnGpu<float> input(values, world.device());
             const OnGpu<float> output(std::vector<float>(values.size()), world.device());
             world.reduce_scatter(input.view(), output.view(), Op::Mean);
             EXPECT_TRUE(output.read() == values);
           },
           {.backend = "nccl"});
}

TEST(Nccl, MeanTakesAPassOfItsOwnOnlyWhereThatChangesTheBits) {
  TUTTI_NEEDS_SIMULATOR();
  for (const int size : {2, 3, 4}) {
    on_ranks(size,
             [&](Communicator& world) {
               std::vector<float> values = ramp(1000, 5.0F * world.rank() * world.rank());
               const OnGpu<float> data(values, world.device());
               world.all_reduce(data.view(), Op::Mean);
               world.all_reduce(values, Op::Mean);
               EXPECT_EQ(data.read(), values);
               EXPECT_EQ(count_of("cuLaunchKernel"), size == 3 ? 1 : 0);
             },
             {.backend = "nccl"});
  }
}

template <class Half>
std::vector<float> reduced(Communicator& world, float value, Op op, bool lossy) {
  const OnGpu<Half> data(std::vector(3, Half(value)), world.device());
  world.all_reduce(data.view(), op, {.lossy = lossy});
  std::vector<float> values;
  for (const Half result : data.read()) values.push_back(static_cast<float>(result));
  return values;
}

TEST(Nccl, SumsHalvesItselfOnlyIfTheCallIsLossy) {
  TUTTI_NEEDS_SIMULATOR();
  for (const bool reproducible : {false, true}) {
    on_ranks(3,
             [&](Communicator& world) {
               // A bfloat16 cannot hold 257, and the simulator starts at the last rank.
               const float value = world.rank() == 2 ? 256 : 1;
               EXPECT_EQ(reduced<bfloat16>(world, value, Op::Sum, false)[2], 258);
               EXPECT_EQ(count_of("ncclAllReduce"), 0);
               EXPECT_EQ(reduced<bfloat16>(world, value, Op::Sum, true)[2],
                         reproducible ? 258 : 256);
               EXPECT_EQ(count_of("ncclAllReduce"), reproducible ? 0 : 1);
             },
             {.backend = "nccl", .reproducible = reproducible});
  }
}

TEST(Nccl, LossyMeansAreCloseAndDoNotOverflow) {
  for (const int size : {1, 2, 3}) {
    TUTTI_NEEDS_GPUS(size);
    on_ranks(size,
             [](Communicator& world) {
               EXPECT_NEAR(reduced<float16>(world, 60000, Op::Mean, true)[2], 60000, 100);
               EXPECT_EQ(reduced<bfloat16>(world, 7, Op::Mean, true)[2], 7);
             },
             {.backend = "nccl"});
  }
}

TEST(Nccl, ACallCostsTenCallsOfTheDriverAndNccl) {
  TUTTI_NEEDS_SIMULATOR();
  on_ranks(2,
           [](Communicator& world) {
             const OnGpu<float> data(ramp(100, 1), world.device());
             // A call reuses the events of an earlier one, once the GPU is seen to have run that.
             long cost = 0;
             EXPECT_TRUE(eventually([&] {
               const long calls = count_of("calls");
               const long events = count_of("cuEventCreate");
               world.all_reduce(data.view(), Op::Mean);
               cost = count_of("calls") - calls;
               std::array<long, 1> created = {count_of("cuEventCreate") - events};
               data.read();
               world.all_reduce(created);
               return created[0] == 0;
             }));
             EXPECT_EQ(cost, 10);
           },
           {.backend = "nccl"});
}

TEST(Nccl, NeverMakesTheHostWaitForTheGpu) {
  TUTTI_NEEDS_SIMULATOR();
  for (const bool check_calls : {true, false}) {
    on_ranks(2,
             [](Communicator& world) {
               const OnGpu<float> data(ramp(100, 1), world.device());
               drive_alone(true);
               const int waits = host_waits();
               world.all_reduce(data.view());
               world.all_reduce_async(data.view(), Op::Max).wait();
               world.barrier();
               EXPECT_EQ(host_waits(), waits);
               EXPECT_EQ(data.read(), doubled(ramp(100, 1)));
               EXPECT_EQ(host_waits(), waits + 1);
             },
             {.backend = "nccl", .check_calls = check_calls});
  }
}

TEST(Nccl, RefusesMemoryOfAnotherDevice) {
  TUTTI_NEEDS_GPUS(2);
  on_ranks(1,
           [](Communicator& world) {
             const OnGpu<float> other({1}, Device::cuda(1));
             expect_error(ErrorKind::InvalidArgument, {"runs on cuda:0", "is on cuda:1"},
                          [&] { world.all_reduce(other.view()); });
             expect_error(ErrorKind::InvalidArgument, {"says cuda:0", "is on cuda:1"},
                          [&] { world.all_reduce({other.data(), 1, world.device()}); });
             world.barrier();
           },
           {.backend = "nccl"});
}

TEST(Staging, RanksShareACardAndMeetRanksOnTheCpu) {
  TUTTI_NEEDS_GPUS(1);
  on_ranks(3,
           [](Communicator& world) {
             EXPECT_EQ(world.device(), Device::cuda(0));
             std::vector<float> values = ramp(300'000, 0);
             const OnGpu<float> data(values, world.device());
             world.all_reduce(world.rank() == 1 ? View(values) : data.view());
             const std::vector<float> sums = world.rank() == 1 ? values : data.read();
             for (std::size_t i = 0; i < sums.size(); ++i) ASSERT_EQ(sums[i], 3 * (i % 1000));
           },
           {.gpu = 0});
}

TEST(Staging, PinsABoundedAmountOfMemory) {
  TUTTI_NEEDS_SIMULATOR();
  on_ranks(2,
           [](Communicator& world) {
             std::vector<std::uint8_t> bytes((std::size_t{128} << 20) + 1);
             const OnGpu<std::uint8_t> data(bytes, world.device());
             for (std::size_t i = 0; i < bytes.size(); i += 4096) bytes[i] = 1 + i % 251;
             if (world.rank() == 0) detail::copy(bytes, data.view());
             world.broadcast(data.view());
             EXPECT_TRUE(data.read() == bytes);
             EXPECT_LE(count_of("pinned bytes"), 80 << 20);
           },
           {.backend = "shm"});
}

class GpuPath : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { TUTTI_NEEDS_GPUS(GetParam() == std::string("nccl") ? 2 : 1); }
  static void on_two_ranks(const std::function<void(Communicator&)>& body) {
    on_ranks(2, body, {.backend = GetParam()});
  }
};
INSTANTIATE_TEST_SUITE_P(On, GpuPath, testing::Values("nccl", "shm", "tcp"),
                         [](const auto& info) { return info.param; });

TEST_P(GpuPath, IsOrderedAgainstTheCallersStream) {
  on_two_ranks([](Communicator& world) {
    const detail::gpu::Stream stream(world.device());
    Buffer<float> data = world.allocate<float>(1000, world.device());
    std::vector<float> values = ramp(1000, 1);
    detail::copy(values, data, stream.handle());
    world.all_reduce(data, Op::Sum, {.stream = stream.handle()});
    detail::copy(data, values, stream.handle());
    EXPECT_EQ(values, doubled(ramp(1000, 1)));
  });
}

TEST_P(GpuPath, RanksSendBeforeTheyReceive) {
  on_two_ranks([](Communicator& world) {
    const int peer = 1 - world.rank();
    const OnGpu<float> mine(ramp(500'000, world.rank()), world.device());
    const OnGpu<float> theirs(ramp(500'000, 9), world.device());
    Work sending = world.send_async(mine.view(), peer);
    world.receive(theirs.view(), peer);
    sending.wait();
    EXPECT_TRUE(theirs.read() == ramp(500'000, peer));
  });
}

TEST_P(GpuPath, RefusesHostMemoryThatIsCalledGpuMemory) {
  on_two_ranks([](Communicator& world) {
    float value = 0;
    expect_error(ErrorKind::InvalidArgument, {"says cuda", "is on cpu"},
                 [&] { world.all_reduce({&value, 1, world.device()}); });
    world.barrier();
  });
}

/// Uploads a batch, all-reduces it and reads it back, with the `dropped`-th event wait left out.
bool step_is_right(Communicator& world, int dropped) {
  const std::vector<float> batch = ramp(100, 1);
  const OnGpu<float> gradients(ramp(100, 5), world.device());
  drive_alone(true);
  drop_event_wait(world.rank() == 0 ? dropped : 0);
  const std::shared_ptr<void> uploaded = detail::upload(batch, world.device());
  detail::copy({static_cast<float*>(uploaded.get()), batch.size(), world.device()},
               gradients.view());
  world.all_reduce_async(gradients.view()).wait();
  const bool is_right = gradients.read() == doubled(batch);
  drive_alone(false);
  world.close();
  return is_right;
}

TEST(Simulator, CatchesEachRemovedEventWait) {
  TUTTI_NEEDS_SIMULATOR();
  // Both wait for the upload and for the input. NCCL's stream must also be waited for.
  for (const auto& [backend, waits] : {std::pair{"nccl", 3}, std::pair{"shm", 2}}) {
    for (int dropped = 0; dropped <= waits; ++dropped) {
      SCOPED_TRACE(testing::Message() << backend << " without wait " << dropped);
      on_ranks(2,
               [&, waits = waits](Communicator& world) {
                 const bool is_right = step_is_right(world, dropped);
                 EXPECT_EQ(event_waits(), waits);
                 EXPECT_TRUE(world.rank() != 0 || is_right == (dropped == 0));
               },
               {.backend = backend});
    }
  }
}

}  // namespace
}  // namespace tutti::test
