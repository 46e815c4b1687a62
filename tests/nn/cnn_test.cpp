// Whole convolutional networks: against PyTorch, across ranks and across threads.
#include <tutti/safetensors.h>

#include "tests/nn/support.h"
#include "tests/support/instruction_sets.h"
#include "tests/support/paths.h"

namespace tutti::test {
namespace {

using namespace nn;

constexpr float kRecordedTolerance = 2e-5F;

/// From the run of tests/data/record_cnn.py.
Tensor recorded(const std::string& name) {
  const SafetensorsFile file(data_path("cnn.safetensors"));
  Tensor value = empty(file.info(name).shape, file.info(name).dtype);
  file.read(name, value);
  return value;
}

std::shared_ptr<Module> recorded_model() {
  manual_seed(0);
  auto model = std::make_shared<Sequential>();
  model->add<Conv2d>(2, 4, 3, Conv2dOptions{.padding = 1}, false);
  model->add<BatchNorm2d>(4);
  model->add<ReLU>();
  model->add<MaxPool2d>(2);
  model->add<Conv2d>(4, 6, Size2d(2, 3), Conv2dOptions{.stride = {1, 2}, .padding = {1, 2}});
  model->add<MaxPool2d>(3, Pool2dOptions{.stride = 1, .padding = 1});
  model->add<AvgPool2d>(Size2d(3, 2), Pool2dOptions{.stride = 2, .padding = {1, 0}});
  model->add<Flatten>();
  model->add<Linear>(36, 5);
  return model;
}

class Recomputing : public Module {
 public:
  explicit Recomputing(const std::shared_ptr<Module>& body) : body_(register_module("", body)) {}

 protected:
  Tensor forward(const Tensor& input) override { return recompute(std::ref(*body_), input); }

 private:
  std::shared_ptr<Module> body_;
};

void expect_recorded(const std::string& name, const Tensor& actual) {
  EXPECT_TRUE(is_close(actual, recorded(name), kRecordedTolerance)) << name;
}

Snapshot repeat_recorded_run(const Communicator& world, Shard shard, bool recomputes) {
  const Device device = device_of(world);
  const Tensor images = recorded("images").to(device);
  const Tensor classes = recorded("labels").select(0, world.rank()).to(device);
  std::shared_ptr<Module> module = recorded_model();
  if (recomputes) module = std::make_shared<Recomputing>(module);
  module->to(device);
  DistributedDataParallel model(module, world, {.shard = shard});
  SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = 0.9});
  for (int step = 0; step < classes.size(0); ++step) {
    optimizer.zero_grad();
    const Tensor logits = model(images.select(0, world.rank()).select(0, step));
    cross_entropy(logits, classes.select(0, step)).backward();
    for (const auto& [name, parameter] : model.named_parameters()) {
      if (step == 0) expect_recorded("grad/" + name, parameter.whole_grad());
    }
    optimizer.step();
  }

  model.broadcast_buffers();
  for (const StateEntry& entry : model.state())
    expect_recorded("final/" + entry.name, entry.read());
  model.eval();
  const NoGrad no_grad;
  expect_recorded("evaluated", model(images.select(0, 0).select(0, 0)));
  return snapshot(model, optimizer);
}

TEST(Cnn, StartsWithPyTorchsBits) {
  const std::shared_ptr<Module> model = recorded_model();
  const Snapshot initial = snapshot(model->state());
  EXPECT_EQ(initial.size(), 10);
  for (const auto& [name, words] : initial)
    EXPECT_EQ(words, bits(recorded("init/" + name))) << name;
}

TEST(Cnn, TwoRanksTrainAsPyTorchDoesWithTheSameBitsShardedOrRecomputed) {
  on_ranks(2, [](Communicator& world) {
    const Snapshot expected = repeat_recorded_run(world, Shard::None, false);
    for (const Shard shard : {Shard::None, Shard::Optimizer, Shard::Full}) {
      for (const bool recomputes : {false, true}) {
        EXPECT_TRUE(repeat_recorded_run(world, shard, recomputes) == expected);
      }
    }
  });
}

TEST(Cnn, SynchronisedBatchNormOnRanksMatchesOneWithAllImages) {
  on_ranks(3, [](Communicator& world) {
    const Device device = device_of(world);
    const std::int64_t bounds[] = {0, 1, 1, 4};
    const auto own = [&](const Tensor& all) {
      return all.detach().slice(0, bounds[world.rank()], bounds[world.rank() + 1]);
    };
    const Tensor x = values({4, 2, 3, 7}, 1).to(device).set_requires_grad();
    const Tensor gradient = values(x.shape(), 2).to(device);
    BatchNorm2d alone(2);
    alone.to(device);
    const Tensor expected = alone(x);
    expected.backward(gradient);

    BatchNorm2d shared(2, {.sync = world});
    shared.to(device);
    const Tensor part = own(x).clone().set_requires_grad();
    const Tensor actual = shared(part);
    actual.backward(own(gradient));
    EXPECT_TRUE(is_close(actual, own(expected)));
    EXPECT_TRUE(is_close(part.grad(), own(x.grad())));
    EXPECT_TRUE(is_close(shared.running_var, alone.running_var));
    const Tensor total = shared.weight.grad().clone();
    world.all_reduce(total);
    EXPECT_TRUE(is_close(total, alone.weight.grad()));
  });
}

/// One pass that is large enough for every kernel to use threads, on images at `offset` in memory.
Snapshot large_pass(std::int64_t offset) {
  manual_seed(1);
  Sequential model;
  model.add<BatchNorm2d>(13);
  model.add<Conv2d>(13, 14, 3, Conv2dOptions{.padding = 1});
  model.add<MaxPool2d>(3, Pool2dOptions{.stride = 1, .padding = 1});
  model.add<AvgPool2d>(2, Pool2dOptions{.stride = 1});
  model.add<MaxPool2d>(2);
  const Tensor images = values({3, 13, 47, 45}, 1);
  const Tensor x = empty({offset + images.numel()})
                       .slice(0, offset, offset + images.numel())
                       .reshape(images.shape());
  x.copy_(images).set_requires_grad();
  const Tensor y = model(x);
  y.backward(values(y.shape(), 2));
  Snapshot results = {{"output", bits(y)}, {"input", bits(x.grad())}};
  for (const auto& [name, parameter] : model.named_parameters())
    results[name] = bits(parameter.grad());
  return results;
}

TEST(Cnn, ResultsDoNotDependOnThreadsOrAlignment) {
  on_each_instruction_set([](InstructionSet) {
    set_num_threads(1);
    const Snapshot alone = large_pass(0);
    for (const int threads : {2, 7}) {
      set_num_threads(threads);
      EXPECT_TRUE(large_pass(threads - 1) == alone) << threads << " threads";
    }
  });
  set_num_threads(0);
}

}  // namespace
}  // namespace tutti::test
