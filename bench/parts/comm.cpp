// The reduce kernels beside memcpy, the sampler and checkpoints.

#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include <tutti/checkpoint.h>
#include <tutti/sampler.h>

#include "core/reduce/reduce.h"

namespace tutti::bench {
namespace {

/// From the first-level cache to memory.
void sizes(benchmark::internal::Benchmark* suite) {
  for (const int bytes : {8 << 10, 256 << 10, 4 << 20, 64 << 20}) suite->Arg(bytes);
}

void copy(benchmark::State& state) {
  const std::vector<std::byte> from(state.range(0));
  std::vector<std::byte> to(from.size());
  for ([[maybe_unused]] auto iteration : state) {
    std::memcpy(to.data(), from.data(), from.size());
    benchmark::DoNotOptimize(to.data());
    benchmark::ClobberMemory();
  }
  state.SetBytesProcessed(state.iterations() * state.range(0));
}
BENCHMARK(copy)->Name("memcpy")->Apply(sizes);

/// Counts the bytes of the result, as `copy` does. The result replaces the first input.
void reduce(benchmark::State& state, DType dtype, Op op, int ranks) {
  std::vector buffers(ranks, std::vector<std::byte>(state.range(0)));
  std::vector<const std::byte*> inputs(ranks);
  for (int rank = 0; rank < ranks; ++rank) inputs[rank] = buffers[rank].data();
  const std::array outputs = {buffers[0].data()};
  for ([[maybe_unused]] auto iteration : state) {
    detail::reduce({dtype, op, ranks}, inputs, outputs, state.range(0) / size_of(dtype));
  }
  state.SetBytesProcessed(state.iterations() * state.range(0));
}
BENCHMARK_CAPTURE(reduce, float32_sum_of_2, DType::Float32, Op::Sum, 2)->Apply(sizes);
BENCHMARK_CAPTURE(reduce, float32_sum_of_8, DType::Float32, Op::Sum, 8)->Apply(sizes);
BENCHMARK_CAPTURE(reduce, float32_mean_of_2, DType::Float32, Op::Mean, 2)->Apply(sizes);
BENCHMARK_CAPTURE(reduce, float32_max_of_2, DType::Float32, Op::Max, 2)->Apply(sizes);
BENCHMARK_CAPTURE(reduce, float16_sum_of_2, DType::Float16, Op::Sum, 2)->Apply(sizes);
BENCHMARK_CAPTURE(reduce, bfloat16_sum_of_2, DType::BFloat16, Op::Sum, 2)->Apply(sizes);
BENCHMARK_CAPTURE(reduce, int64_sum_of_2, DType::Int64, Op::Sum, 2)->Apply(sizes);

/// One rank of four takes its share of an epoch.
void sampler_epoch(benchmark::State& state, const SamplerOptions& options) {
  DistributedSampler sampler(0, 4, state.range(0), options);
  for ([[maybe_unused]] auto iteration : state) {
    for (const IndexBatch& batch : sampler.batches(64)) {
      auto first = batch.indices[0];
      benchmark::DoNotOptimize(first);
    }
  }
  state.SetItemsProcessed(state.iterations() * state.range(0) / 4);
}
BENCHMARK_CAPTURE(sampler_epoch, table, SamplerOptions{})->Arg(60000)->Arg(10000000);
BENCHMARK_CAPTURE(sampler_epoch, constant_memory, SamplerOptions{.constant_memory = true})
    ->Arg(60000)
    ->Arg(10000000);

void checkpoint(benchmark::State& state, bool saves) {
  const std::string path =
      std::filesystem::temp_directory_path() / ("tutti-bench-" + std::to_string(::getpid()));
  std::vector<float> weights(state.range(0) / sizeof(float), 1);
  Checkpoint file(init({.rank = 0, .size = 1}));
  file.add("weights", weights);
  file.save(path);
  for ([[maybe_unused]] auto iteration : state) saves ? file.save(path) : file.load(path);
  state.SetBytesProcessed(state.iterations() * state.range(0));
  std::filesystem::remove(path);
}
BENCHMARK_CAPTURE(checkpoint, save, true)->Arg(1 << 20)->Arg(128 << 20)->UseRealTime();
BENCHMARK_CAPTURE(checkpoint, load, false)->Arg(1 << 20)->Arg(128 << 20)->UseRealTime();

}  // namespace
}  // namespace tutti::bench
