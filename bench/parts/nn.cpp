// Matrix products, functions of elements, optimizer steps and a whole data-parallel step.

#include <iostream>
#include <vector>

#include <benchmark/benchmark.h>

#include <tutti/nn.h>

#include "bench/mlp.h"

namespace tutti::bench {
namespace {

/// Batch, inputs and outputs of the layers in train_mlp's default model, and of a wide one.
void layers(benchmark::internal::Benchmark* suite) {
  suite->Args({64, 784, 256})->Args({64, 256, 128})->Args({64, 128, 10})->Args({128, 2048, 2048});
}

enum class Pass { Forward, InputGradient, WeightGradient };

void product(benchmark::State& state, Pass pass) {
  const nn::Tensor input = nn::uniform({state.range(0), state.range(1)});
  const nn::Tensor weight = nn::uniform({state.range(2), state.range(1)});
  const nn::Tensor output = nn::uniform({state.range(0), state.range(2)});
  const nn::Tensor left = pass == Pass::Forward         ? input
                          : pass == Pass::InputGradient ? output
                                                        : output.transpose(0, 1);
  const nn::Tensor right = pass == Pass::Forward         ? weight.transpose(0, 1)
                           : pass == Pass::InputGradient ? weight
                                                         : input;
  nn::matmul(left, right);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(nn::matmul(left, right));
  state.counters["FLOP"] = {2.0 * state.range(0) * state.range(1) * state.range(2),
                            benchmark::Counter::kIsIterationInvariantRate};
}
BENCHMARK_CAPTURE(product, forward, Pass::Forward)->Apply(layers)->UseRealTime();
BENCHMARK_CAPTURE(product, input_gradient, Pass::InputGradient)->Apply(layers)->UseRealTime();
BENCHMARK_CAPTURE(product, weight_gradient, Pass::WeightGradient)->Apply(layers)->UseRealTime();

void elementwise(benchmark::State& state, nn::Tensor (*function)(const nn::Tensor&)) {
  const nn::Tensor x = nn::uniform({1 << 15}, 0.1F, 3);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(function(x));
  state.SetItemsProcessed(state.iterations() * x.numel());
}
BENCHMARK_CAPTURE(elementwise, exp, nn::exp);
BENCHMARK_CAPTURE(elementwise, tanh, nn::tanh);
BENCHMARK_CAPTURE(elementwise, erf, nn::erf);
BENCHMARK_CAPTURE(elementwise, gelu, nn::gelu);
BENCHMARK_CAPTURE(elementwise, gelu_tanh, nn::gelu_tanh);
BENCHMARK_CAPTURE(elementwise, cube, [](const nn::Tensor& x) { return pow(x, 3); });
BENCHMARK_CAPTURE(elementwise, pow, [](const nn::Tensor& x) { return pow(x, 1.7F); });

template <class Optimizer, class Options>
void time_steps(benchmark::State& state, const Options& options) {
  const nn::Tensor weights = nn::uniform({state.range(0)}).set_requires_grad();
  Optimizer optimizer({weights}, options);
  nn::sum(weights * nn::normal({state.range(0)})).backward();
  optimizer.step();
  for ([[maybe_unused]] auto iteration : state) optimizer.step();
  state.SetItemsProcessed(state.iterations() * state.range(0));
}

void sgd_step(benchmark::State& state) {
  time_steps<nn::SGD>(state, nn::SgdOptions{.momentum = 0.9});
}
void adamw_step(benchmark::State& state) { time_steps<nn::AdamW>(state, nn::AdamOptions{}); }
BENCHMARK(sgd_step)->Arg(1 << 18)->Arg(1 << 23)->UseRealTime();
BENCHMARK(adamw_step)->Arg(1 << 18)->Arg(1 << 23)->UseRealTime();

void ddp_step(benchmark::State& state, const Communicator& world, nn::Shard shard) {
  constexpr int kBatch = 64;
  const auto model = make_mlp({784, 256, 128, 10});
  nn::DistributedDataParallel parallel(model, world, {.shard = shard});
  nn::AdamW optimizer(model->parameters());
  const nn::Tensor images = nn::uniform({kBatch, 784});
  const nn::Tensor labels = nn::uniform({kBatch}, 0, 9).to(DType::Int64);
  for ([[maybe_unused]] auto iteration : state) {
    optimizer.zero_grad();
    nn::cross_entropy(parallel(images), labels).backward();
    optimizer.step();
  }
  state.SetItemsProcessed(state.iterations() * kBatch * world.size());
}

class Silence : public benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& /*runs*/) override {}
};

}  // namespace
}  // namespace tutti::bench

/// Alone it runs everything. Under a launcher it runs only ddp_step, on all ranks.
int main(int argc, char** argv) try {
  using namespace tutti;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const Communicator world = init();
  if (world.size() > 1) benchmark::ClearRegisteredBenchmarks();
  for (const auto& [name, shard] : {std::pair{"ddp_step/none", nn::Shard::None},
                                    {"ddp_step/optimizer", nn::Shard::Optimizer},
                                    {"ddp_step/full", nn::Shard::Full}}) {
    // A fixed count, since all ranks must make the same number of steps.
    benchmark::RegisterBenchmark(name, bench::ddp_step, world, shard)
        ->Iterations(500)
        ->UseRealTime();
  }
  bench::Silence silence;
  benchmark::RunSpecifiedBenchmarks(world.is_main() ? nullptr : &silence);
  benchmark::ClearRegisteredBenchmarks();
  world.close();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
