// Trains a model of distilgpt2's size on batches whose lengths vary, so that its peak memory can be
// compared with that at one length.
//
//   tutti-run -n 2 bench_lengths SHORTEST LONGEST STEPS
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>

#include <tutti/nn.h>

#include "examples/train_gpt2/model.h"

namespace nn = tutti::nn;

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("usage: bench_lengths SHORTEST LONGEST STEPS");
  const tutti::Communicator world = tutti::init();
  const Config config = {.layers = 6};
  const auto gpt2 = std::make_shared<Gpt2>(config, random_weights(config, 0));
  nn::DistributedDataParallel model(gpt2, world);
  nn::AdamW optimizer(model.parameters());
  std::mt19937 random(world.rank());
  std::uniform_int_distribution<std::int64_t> length(std::stoi(argv[1]), std::stoi(argv[2]));
  for (int steps = std::stoi(argv[3]); steps > 0; --steps) {
    gpt2->loss(nn::rank_uniform({4, length(random) + 1}, 0, 50'000).to(tutti::DType::Int64))
        .backward();
    optimizer.step();
    optimizer.zero_grad();
  }
  world.close();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
