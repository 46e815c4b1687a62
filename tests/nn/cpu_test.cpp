// The CPU's kernels: products, threads, vector widths and memory.
#include <atomic>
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
    cross_entropy(model(labels(301, step, 50)), labels(301, step + 9, 259)).backward();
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
    set_core_share(1);
    const Snapshot alone = train();
    for (const int threads : {2, 3, 7}) {
      set_core_share(threads);
      EXPECT_TRUE(train() == alone) << threads << " threads";
    }
  });
}

TEST(Cpu, ResultsDoNotDependOnAlignmentOrVectorWidth) {
  const auto run = [](std::int64_t offset) {
    const Tensor x = empty({offset + 37 * 45}).slice(0, offset, offset + 37 * 45).reshape({37, 45});
    x.copy_(values({37, 45}, 1));
    return std::pair(bits(sum(sigmoid(x) * x / 3, 1) + sum(sum(x, 0))),
                     bits(matmul(x, x.transpose(0, 1))));
  };
  const auto widest = run(0);
  on_each_instruction_set([&](InstructionSet) {
    const auto aligned = run(0);
    EXPECT_EQ(aligned.first, widest.first);
    for (const std::int64_t offset : {1, 2, 7}) EXPECT_EQ(run(offset), aligned);
  });
}

TEST(Cpu, ThreadsStayWithinTheShareAndSurviveAFork) {
  on_ranks(1, [](Communicator&) {
    set_core_share(1);
    const Snapshot expected = train();
    EXPECT_EQ(count_workers(), 0);
    set_core_share(3);
    train();
    EXPECT_EQ(count_workers(), 2);
    on_ranks(1, [&](Communicator&) {
      set_core_share(2);
      EXPECT_TRUE(train() == expected);
      EXPECT_EQ(count_workers(), 1);
    });
  });
}

TEST(Cpu, AnExceptionOnAnyThreadReachesTheCaller) {
  set_core_share(3);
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
}

TEST(Cpu, ASteadyStepTakesNoNewMemoryForTensors) {
  on_ranks(2, [](Communicator& world) {
    set_core_share(1);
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
