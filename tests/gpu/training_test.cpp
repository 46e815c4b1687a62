// Training on GPUs. Its numbers are the business of the reference runs, which take a device.
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <tutti/nn.h>

#include "tests/gpu/gpus.h"
#include "tests/nn/support.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

using namespace nn;

std::shared_ptr<Module> mlp_on(Device device, std::uint64_t seed = 0) {
  const auto model = mlp({6, 9, 7, 3}, seed);
  model->to(device);
  return model;
}

Tensor step(Module& model, Optimizer& optimizer, Device device, std::uint32_t seed) {
  optimizer.zero_grad();
  const Tensor loss =
      cross_entropy(model(values({5, 6}, seed).to(device)), labels(5, seed, 3).to(device));
  loss.backward();
  clip_grad_norm(model.parameters(), 0.5F);
  optimizer.step();
  return loss;
}

TEST(GpuTraining, AStepOnNcclNeverWaitsForTheGpu) {
  TUTTI_NEEDS_SIMULATOR();
  on_ranks(2,
           [](Communicator& world) {
             for (const Shard shard : {Shard::None, Shard::Optimizer, Shard::Full}) {
               DistributedDataParallel model(mlp_on(world.device()), world,
                                             {.shard = shard, .bucket_bytes = 1});
               AdamW optimizer(model.parameters());
               const float first = step(model, optimizer, world.device(), world.rank()).item();
               drive_alone(true);
               const int waits = host_waits();
               step(model, optimizer, world.device(), world.rank());
               const Tensor last = step(model, optimizer, world.device(), world.rank());
               EXPECT_EQ(host_waits(), waits) << "in mode " << static_cast<int>(shard);
               drive_alone(false);
               EXPECT_LT(last.item(), first);
             }
           },
           {.backend = "nccl"});
}

TEST(GpuTraining, CompressedGradientsTakeNcclsOwnAllReduce) {
  TUTTI_NEEDS_SIMULATOR();
  on_ranks(2,
           [](Communicator& world) {
             DistributedDataParallel exact(mlp_on(world.device()), world);
             DistributedDataParallel model(mlp_on(world.device()), world,
                                           {.compression = DType::BFloat16});
             const Tensor input = values({5, 6}, world.rank()).to(world.device());
             sum(exact(input)).backward();
             const long reductions = count_of("ncclAllReduce");
             sum(model(input)).backward();
             EXPECT_GT(count_of("ncclAllReduce"), reductions);
             EXPECT_EQ(count_of("ncclSend"), 0);
             EXPECT_TRUE(is_close(model.parameters()[0].grad().to(Device::cpu()),
                                  exact.parameters()[0].grad().to(Device::cpu()), 0.02F));
           },
           {.backend = "nccl"});
}

TEST(GpuTraining, ReproducibleModesGiveTheSameBitsOnNccl) {
  TUTTI_NEEDS_GPUS(3);
  on_ranks(3,
           [](Communicator& world) {
             const auto train = [&](Shard shard) {
               DistributedDataParallel model(mlp_on(world.device()), world, {.shard = shard});
               AdamW optimizer(model.parameters());
               for (int i = 0; i < 3; ++i)
                 step(model, optimizer, world.device(), 3 * i + world.rank());
               return snapshot(model, optimizer);
             };
             const Snapshot expected = train(Shard::None);
             EXPECT_TRUE(train(Shard::Optimizer) == expected);
             EXPECT_TRUE(train(Shard::Full) == expected);
           },
           {.backend = "nccl", .reproducible = true});
}

TEST(GpuTraining, Gpt2LearnsAlikeInEveryPrecision) {
  TUTTI_NEEDS_GPUS(1);
  const Scratch scratch;
  std::string text;
  for (int i = 0; i < 300; ++i) text += std::to_string(i * i) + ' ';
  const auto last_loss = [&](const std::string& flag) {
    const Finished finished = run(
        {program_path("train_gpt2"), "--data", scratch.write("text", text), "--layers=2",
         "--width=32", "--seq-len=16", "--lr=0.01", "--max-steps=8", "--sample=0", "--json", flag});
    EXPECT_EQ(finished.status, 0) << finished.err;
    return nlohmann::json::parse(lines_of(finished.out).at(7))["loss"].get<double>();
  };
  const double on_cpu = last_loss("--device=cpu");
  const double fp32 = last_loss("--precision=fp32");
  const double tf32 = last_loss("--precision=tf32");
  const double bf16 = last_loss("--precision=bf16");
  EXPECT_LT(on_cpu, 4);
  EXPECT_NEAR(fp32, on_cpu, 1e-4);
  EXPECT_NEAR(tf32, fp32, 0.01);
  EXPECT_NEAR(bf16, fp32, 0.05);
  if (on_simulator()) {
    EXPECT_NE(tf32, fp32);
    EXPECT_GT(std::abs(bf16 - fp32), std::abs(tf32 - fp32));
  }
}

TEST(GpuTraining, CheckpointsMoveBetweenCpuAndGpu) {
  TUTTI_NEEDS_GPUS(1);
  const Scratch scratch;
  on_ranks(2, [&](Communicator& world) {
    for (const auto& [from, to] :
         {std::pair{world.device(), Device::cpu()}, std::pair{Device::cpu(), world.device()}}) {
      DistributedDataParallel saved(mlp_on(from), world, {.shard = Shard::Optimizer});
      AdamW saved_optimizer(saved.parameters());
      step(saved, saved_optimizer, from, world.rank());
      make_checkpoint(world, saved, saved_optimizer).save(scratch.path("run"));

      DistributedDataParallel loaded(mlp_on(to, 1), world);
      AdamW loaded_optimizer(loaded.parameters());
      make_checkpoint(world, loaded, loaded_optimizer).load(scratch.path("run"));
      EXPECT_TRUE(snapshot(loaded, loaded_optimizer) == snapshot(saved, saved_optimizer));
      step(saved, saved_optimizer, from, 5 + world.rank());
      step(loaded, loaded_optimizer, to, 5 + world.rank());
      EXPECT_EQ(loaded.parameters()[0].device(), to);
      EXPECT_TRUE(is_close(loaded.parameters()[0].to(from), saved.parameters()[0], 1e-4F));
    }
  });
}

TEST(GpuTraining, CheckpointsTakeRawViewsOfGpuMemory) {
  TUTTI_NEEDS_GPUS(1);
  const Scratch scratch;
  on_ranks(2, [&](Communicator& world) {
    const Tensor values = uniform({100'001}, -1, 1, world.device());
    const std::vector<float> expected = values.to_vector();
    Checkpoint checkpoint(world);
    checkpoint.add("values", values.view());
    checkpoint.save(scratch.path("run"), {.require_finite = true});
    values.fill_(0);
    checkpoint.load(scratch.path("run"));
    EXPECT_TRUE(values.to_vector() == expected);
  });
}

}  // namespace
}  // namespace tutti::test
