// The CPU's kernels: products, threads, vector widths and memory.
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "core/base/threads.h"
#include "nn/kernels/cpu/memory.h"
#include "nn/kernels/cpu/pool.h"
#include "tests/nn/support.h"
#include "tests/support/instruction_sets.h"

namespace tutti::test {
namespace {

using namespace nn;
using tutti::detail::set_core_share;

/// A few steps of a model that is large enough for every kernel to use threads.
Snapshot train() {
  manual_seed(3);
  Sequential model;
  model.add<Embedding>(50, 333);
  model.add<Linear>(333, 401);
  model.add<LayerNorm>(401);
  model.add<GELU>();
  model.add<Dropout>(0.1F);
  model.add<Linear>(401, 259);
  AdamW optimizer(model.parameters());
  for (int step = 0; step < 2; ++step) {
    optimizer.zero_grad();
    const Tensor x = model(labels(301, step, 50));
    const Tensor heads = x.reshape({301, 7, 37}).transpose(0, 1);
    const Tensor mixed = attention(heads, heads, softmax(heads), {.causal = true, .dropout = 0.1F});
    cross_entropy(mixed.transpose(0, 1).reshape({301, 259}), labels(301, step + 9, 259)).backward();
    clip_grad_norm(model.parameters(), 0.1F);
    optimizer.step();
  }
  return snapshot(model, optimizer);
}

int count_workers() {
  int workers = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    workers += name == "tutti-compute" ? 1 : 0;
  }
  return workers;
}

TEST(Cpu, ResultsDoNotDependOnTheNumberOfThreads) {
  on_each_instruction_set([&](InstructionSet) {
    set_num_threads(1);
    const Snapshot alone = train();
    for (const int threads : {2, 3, 7}) {
      set_num_threads(threads);
      EXPECT_TRUE(train() == alone) << threads << " threads";
    }
  });
  set_num_threads(0);
}

TEST(Cpu, ResultsDoNotDependOnAlignmentOrVectorWidth) {
  const auto run = [](std::int64_t offset) {
    const Tensor x = empty({offset + 37 * 45}).slice(0, offset, offset + 37 * 45).reshape({37, 45});
    x.copy_(values({37, 45}, 1));
    return std::pair(bits(sum(layer_norm(x, {}, {}) * x / 3, 1) + sum(sum(x, 0))),
                     bits(matmul(softmax(gelu(x)), sigmoid(x).transpose(0, 1))));
  };
  const auto widest = run(0);
  on_each_instruction_set([&](InstructionSet set) {
    const auto aligned = run(0);
    // Products and the vector math round otherwise without FMA.
    EXPECT_TRUE(set == InstructionSet::Baseline || aligned.second == widest.second);
    EXPECT_EQ(aligned.first, widest.first);
    for (const std::int64_t offset : {1, 2, 7}) EXPECT_EQ(run(offset), aligned);
  });
}

TEST(Cpu, ThreadsStayWithinTheSettingAndSurviveAFork) {
  on_ranks(1, [](Communicator&) {
    set_num_threads(1);
    const Snapshot expected = train();
    EXPECT_EQ(count_workers(), 0);
    set_num_threads(3);
    train();
    EXPECT_EQ(count_workers(), 2);
    on_ranks(1, [&](Communicator&) {
      set_num_threads(2);
      EXPECT_TRUE(train() == expected);
      EXPECT_EQ(count_workers(), 1);
    });
  });
}

TEST(Cpu, TheSettingComesBeforeOmpNumThreadsAndThatBeforeTheShare) {
  // The variable is read once, so each case gets a process of its own.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_with_threads = [](const char* variable, int setting) {
    setenv("OMP_NUM_THREADS", variable, 1);
    set_core_share(7);
    set_num_threads(setting);
    std::_Exit(num_threads());
  };
  using ::testing::ExitedWithCode;
  EXPECT_EXIT(exit_with_threads("", 0), ExitedWithCode(7), "");
  EXPECT_EXIT(exit_with_threads("3,2", 0), ExitedWithCode(3), "");
  EXPECT_EXIT(exit_with_threads("3", 5), ExitedWithCode(5), "");
  EXPECT_EXIT(exit_with_threads("many", 0), ExitedWithCode(7), "OMP_NUM_THREADS is ignored");
  expect_error(ErrorKind::InvalidArgument, {"-1"}, [] { set_num_threads(-1); });
}

TEST(Cpu, TheCacheServesOtherSizesAndKeepsLittleIdle) {
  using nn::detail::allocate_cached;
  constexpr std::size_t kMiB = 1 << 20;
  release_cached_memory();
  const std::size_t before = nn::detail::mapped_bytes();
  const auto batch = [](std::size_t bytes) {
    const std::array blocks = {allocate_cached(bytes), allocate_cached(3 * bytes),
                               allocate_cached(4 * bytes)};
  };
  for (std::size_t bytes = kMiB; bytes <= 32 * kMiB; bytes += kMiB) batch(bytes);
  EXPECT_LE(nn::detail::mapped_bytes() - before, 8 * 32 * kMiB * 5 / 4);
  const std::uint64_t misses = nn::detail::cache_misses();
  for (std::size_t bytes = 32 * kMiB; bytes > 50'000; bytes = bytes * 7 / 8) batch(bytes);
  batch(32 * kMiB);
  EXPECT_EQ(nn::detail::cache_misses(), misses);
  release_cached_memory();
  EXPECT_EQ(nn::detail::mapped_bytes(), before);
}

TEST(Cpu, ReleasingReachesTheIdlePartOfASegment) {
  constexpr std::int64_t kFloats = 16 << 20;
  release_cached_memory();
  Tensor large = ones({kFloats});
  char* const middle = static_cast<char*>(large.view().data()) + 2 * kFloats;
  const auto is_resident = [&] {
    unsigned char state = 0;
    return mincore(middle, 1, &state) == 0 && (state & 1) != 0;
  };
  large = {};
  const Tensor tenant = ones({kFloats / 4});
  EXPECT_TRUE(is_resident());
  release_cached_memory();
  EXPECT_FALSE(is_resident());
  EXPECT_EQ(min(tenant).item(), 1);
}

TEST(Cpu, BlocksInUseNeverOverlap) {
  std::mt19937 random(1);
  std::vector<Tensor> slots(20);
  for (int turn = 0; turn < 2000; ++turn) {
    const std::size_t slot = random() % slots.size();
    if (slots[slot].defined()) {
      ASSERT_EQ(max(abs(slots[slot] - static_cast<float>(slot))).item(), 0);
    }
    slots[slot] =
        full({static_cast<std::int64_t>(1 + random() % 30'000)}, static_cast<double>(slot));
    if (turn % 300 == 0) release_cached_memory();
  }
}

TEST(Cpu, AnExceptionOnAnyThreadReachesTheCaller) {
  set_num_threads(3);
  for (const std::int64_t failing : {0, 1, 2, -1}) {
    std::atomic<int> started = 0;
    std::atomic<int> finished = 0;
    const auto run = [&] {
      nn::detail::parallel_for(3, 1, [&](std::int64_t begin, std::int64_t /*end*/) {
        for (++started; started < 3;) std::this_thread::yield();  // So each has a thread.
        if (begin == failing) throw std::bad_alloc();
        ++finished;
      });
    };
    if (failing < 0) {
      run();
    } else {
      EXPECT_THROW(run(), std::bad_alloc);
    }
    EXPECT_EQ(finished, failing < 0 ? 3 : 2);
  }
  set_num_threads(0);
}

TEST(Cpu, ASteadyStepTakesNoNewMemoryForTensors) {
  on_ranks(2, [](Communicator& world) {
    set_num_threads(1);
    for (const DdpOptions& options : {DdpOptions{},
                                      {.shard = Shard::Optimizer},
                                      {.shard = Shard::Full},
                                      {.virtual_ranks = 8},
                                      {.compression = DType::BFloat16}}) {
      DistributedDataParallel model(mlp({100, 600, 500, 10}), world, options);
      AdamW optimizer(model.parameters());
      const auto misses_in = [&](int steps) {
        const std::uint64_t before = nn::detail::cache_misses();
        for (int step = 0; step < steps; ++step) {
          optimizer.zero_grad();
          for (const int rank : model.local_ranks()) {
            cross_entropy(model(values({32, 100}, rank)), labels(32, step, 10)).backward();
          }
          optimizer.step();
        }
        return nn::detail::cache_misses() - before;
      };
      EXPECT_GT(misses_in(2), 0);
      EXPECT_EQ(misses_in(4), 0);
    }
  });
}

}  // namespace
}  // namespace tutti::test
