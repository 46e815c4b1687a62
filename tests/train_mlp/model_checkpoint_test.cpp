// The library's side of a model's checkpoint, on layers that train_mlp does not have.
#include <tutti/nn.h>

#include "tests/support/errors.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

/// Has buffers, dropout, a tied weight, a frozen one, and two parameter groups.
struct Job {
  std::shared_ptr<nn::Sequential> layers = std::make_shared<nn::Sequential>();
  std::unique_ptr<nn::DistributedDataParallel> model;
  std::unique_ptr<nn::SGD> optimizer;
  std::unique_ptr<nn::Scheduler> scheduler;
  nn::Tensor history = nn::zeros({2, 3});
  Checkpoint checkpoint;

  Job(const Communicator& world, std::uint64_t seed, nn::Shard shard) : checkpoint(world) {
    manual_seed(world, seed);
    const auto first = layers->add<nn::Linear>(5, 5);
    const auto norm = layers->add<nn::BatchNorm1d>(5);
    layers->add<nn::Dropout>(0.3F);
    const auto last = layers->add<nn::Linear>(5, 5);
    last->weight = first->weight;
    first->bias.set_requires_grad(false);
    model = std::make_unique<nn::DistributedDataParallel>(layers, world,
                                                          nn::DdpOptions{.shard = shard});
    optimizer =
        std::make_unique<nn::SGD>(std::vector{first->weight, last->bias},
                                  nn::SgdOptions{.lr = 0.1, .momentum = 0.9, .dampening = 0.1});
    optimizer->add_param_group(norm->parameters(),
                               {.lr = 0.01, .momentum = 0.5, .allow_defaults = true});
    scheduler = std::make_unique<nn::Scheduler>(*optimizer, nn::step_schedule(2, 0.5));
    checkpoint = nn::make_checkpoint(world, *model, *optimizer);
    checkpoint.add("scheduler", *scheduler);
    checkpoint.add("history", history);
  }

  void train(int steps) const {
    for (int step = 0; step < steps; ++step) {
      const nn::Tensor input = nn::uniform({6, 5});
      optimizer->zero_grad();
      nn::mse_loss((*model)(input), input).backward();
      optimizer->step();
      scheduler->step();
      history.add_(input.slice(0, 0, 2).slice(1, 0, 3));
    }
  }
};

TEST(ModelCheckpoint, ResumesWithTheSameBitsInAnyMode) {
  const Scratch scratch;
  on_ranks(3, [&](Communicator& world) {
    using enum nn::Shard;
    const Job unbroken(world, 1, None);
    unbroken.train(5);
    unbroken.checkpoint.save(scratch.path("unbroken"));
    for (const auto& [steps, before, after] :
         {std::tuple(0, None, Full), {2, Full, Optimizer}, {3, Optimizer, None}}) {
      const Job first(world, 1, before);
      first.train(steps);
      first.checkpoint.save(scratch.path("stopped"));
      const Job second(world, 2, after);
      second.train(1);
      second.checkpoint.load(scratch.path("stopped"));
      second.train(5 - steps);
      second.checkpoint.save(scratch.path("resumed"));
      EXPECT_TRUE(read_file(scratch.path("resumed")) == read_file(scratch.path("unbroken")))
          << steps;
    }
  });
}

TEST(ModelCheckpoint, WeightsHavePyTorchsNamesAndAFailedLoadChangesNone) {
  const Scratch scratch;
  on_ranks(2, [&](Communicator& world) {
    const Job job(world, 1, nn::Shard::Full);
    nn::save_weights(world, *job.model, scratch.path("a"));
    const SafetensorsFile file(scratch.path("a"));
    EXPECT_EQ(file.tensors().size(), 9U);
    EXPECT_EQ(file.read<float>("3.weight"), file.read<float>("0.weight"));
    EXPECT_EQ(file.info("1.num_batches_tracked").dtype, DType::Int64);

    nn::Sequential other;
    const auto linear = other.add<nn::Linear>(5, 5);
    const std::vector<float> before = linear->weight.to_vector();
    expect_error(ErrorKind::Mismatch, {"extra: ", "1.running_mean"},
                 [&] { nn::load_weights(world, other, scratch.path("a")); });
    EXPECT_EQ(linear->weight.to_vector(), before);
    nn::load_weights(world, other, scratch.path("a"), {.allow_extra = true});
    EXPECT_EQ(linear->weight.to_vector(), file.read<float>("0.weight"));
  });
}

}  // namespace
}  // namespace tutti::test
