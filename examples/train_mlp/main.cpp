// Trains a multilayer perceptron to classify, on any number of ranks:
//
//   mpirun -np 4 ./train_mlp
#include <algorithm>
#include <csignal>
#include <memory>
#include <optional>

#include <fmt/core.h>

#include <tutti/data.h>
#include <tutti/helpers.h>
#include <tutti/nn.h>

#include "examples/train_mlp/dataset.h"
#include "examples/train_mlp/flags.h"
#include "examples/train_mlp/job.h"
#include "examples/train_mlp/loss_meter.h"
#include "examples/train_mlp/report.h"

namespace nn = tutti::nn;
using tutti::Communicator;
using tutti::Device;

namespace {

Device choose_device(const Communicator& world, const Flags& flags) {
  if (flags.device == "cpu") return Device::cpu();
  // Where there is no GPU, the first use of one says what is missing.
  return flags.device == "cuda" ? Device::cuda(world.device().index) : world.device();
}

nn::Shard choose_shard(const Communicator& world, const Flags& flags, Device device) {
  if (flags.shard == "full") return nn::Shard::Full;
  // Each rank then updates only its slice of the weights. Between hosts that is left off, since
  // sending the new weights cannot overlap the backward pass.
  const bool pays = world.size() > 1 && world.job().hosts == 1 && device.is_cpu();
  const bool shards = flags.shard == "optimizer" || (flags.shard == "auto" && pays);
  return shards ? nn::Shard::Optimizer : nn::Shard::None;
}

std::shared_ptr<nn::Module> make_mlp(const tutti::LabelledData& data, const Flags& flags,
                                     Device device) {
  auto mlp = std::make_shared<nn::Sequential>();
  std::int64_t inputs = data.features();
  for (const std::int64_t width : flags.hidden) {
    mlp->add<nn::Linear>(inputs, width);
    mlp->add<nn::ReLU>();
    inputs = width;
  }
  mlp->add<nn::Linear>(inputs, data.classes().size());
  mlp->to(device);
  return mlp;
}

std::unique_ptr<nn::Optimizer> make_optimizer(const nn::Module& model, const Flags& flags) {
  if (flags.optimizer == "sgd") {
    const nn::SgdOptions options = {
        .lr = flags.lr, .momentum = flags.momentum, .weight_decay = flags.weight_decay.value_or(0)};
    return std::make_unique<nn::SGD>(model.parameters(), options);
  }
  const nn::AdamOptions options = {.lr = flags.lr, .weight_decay = flags.weight_decay};
  if (flags.optimizer == "adam") return std::make_unique<nn::Adam>(model.parameters(), options);
  return std::make_unique<nn::AdamW>(model.parameters(), options);
}

nn::Schedule make_schedule(const Flags& flags, std::int64_t steps_per_epoch) {
  const std::int64_t steps = std::max<std::int64_t>(flags.epochs * steps_per_epoch, 1);
  if (flags.schedule == "step") return nn::step_schedule((steps + 2) / 3);
  if (flags.schedule == "cosine") return nn::cosine_schedule(steps);
  if (flags.schedule == "warmup") {
    return nn::warmup_schedule(steps / 20 + 1, nn::cosine_schedule(steps - steps / 20));
  }
  return nn::constant_schedule();
}

/// The steps that lead to where `sampler` stands. The schedule follows this and not its own count,
/// so that it keeps its place when a run resumes on another number of ranks.
std::int64_t place_of(const tutti::DistributedSampler& sampler, std::size_t batch_size, int ranks) {
  const std::size_t per_step = batch_size * ranks;
  return sampler.epoch() * sampler.steps_per_epoch(batch_size) +
         (sampler.state().cursor + per_step - 1) / per_step;
}

nn::Tensor inputs_of(const tutti::Batch& batch) { return nn::borrow(batch.fields[0]); }
nn::Tensor labels_of(const tutti::Batch& batch) { return nn::borrow(batch.fields[1]); }

/// The share of `data` that the model gets right. Each sample counts once, on one of the ranks.
double evaluate(const Communicator& world, nn::Module& model, const tutti::LabelledData& data,
                Device device) {
  const nn::NoGrad no_grad;
  tutti::DistributedSampler sampler(world, data.size(), {.shuffle = false, .exact = true});
  tutti::Loader loader(data, sampler, {.batch_size = 256, .device = device});
  std::int64_t right = 0;
  for (const tutti::Batch& batch : loader.batches()) {
    const auto guesses = nn::argmax(model(inputs_of(batch))).to_vector<std::int64_t>();
    const auto labels = labels_of(batch).to_vector<std::int64_t>();
    for (std::size_t row = 0; row < batch.size(); ++row) right += guesses[row] == labels[row];
  }
  world.all_reduce({&right, 1});
  return static_cast<double>(right) / static_cast<double>(data.size());
}

int train(const Communicator& world, const Flags& flags) {
  Report report(world, flags);
  const Device device = choose_device(world, flags);

  // The data, dealt to the ranks.
  const NamedData data = choose_data(world, flags);
  tutti::DistributedSampler sampler(world, data.train.size(),
                                    {.seed = flags.seed, .virtual_ranks = flags.virtual_ranks});
  tutti::Loader loader(
      data.train, sampler,
      {.batch_size = flags.batch_size, .workers = flags.workers, .device = device});

  // The model, equal on all ranks.
  tutti::manual_seed(world, flags.seed);
  nn::DistributedDataParallel model(
      make_mlp(data.train, flags, device), world,
      {.shard = choose_shard(world, flags, device), .virtual_ranks = flags.virtual_ranks});
  const std::unique_ptr<nn::Optimizer> optimizer = make_optimizer(model, flags);
  const nn::Schedule schedule = make_schedule(flags, sampler.steps_per_epoch(flags.batch_size));
  const int ranks = std::max(flags.virtual_ranks, world.size());
  nn::Scheduler scheduler(*optimizer, [&](double lr, std::int64_t /*count*/) {
    return schedule(lr, place_of(sampler, flags.batch_size, ranks));
  });

  // All that it takes to carry on later with the same bits.
  std::int64_t step = 0;
  LossMeter losses(world);
  std::string settings = describe_settings(flags, world.size());
  tutti::Checkpoint checkpoint = nn::make_checkpoint(world, model, *optimizer);
  checkpoint.add("scheduler", scheduler);
  checkpoint.add("sampler", sampler);
  checkpoint.add("step", step);
  checkpoint.add("settings", settings);
  losses.add_to(checkpoint);
  const bool saves = !flags.checkpoint.empty();
  const auto save = [&] {
    losses.settle();
    if (saves) checkpoint.save(flags.checkpoint, {.require_finite = true});
  };

  if (saves) checkpoint.check_writable(flags.checkpoint);
  if (!flags.output.empty()) checkpoint.check_writable(flags.output);
  const bool resumed = flags.resume && checkpoint.load_if_exists(flags.checkpoint);
  if (resumed && flags.lr_is_given) scheduler.set_base_lr(flags.lr);
  if (!resumed && !flags.init.empty()) nn::load_weights(world, model, flags.init);
  if (saves) defer_sigterm();
  report.introduce(data, device);
  if (flags.resume) report.resumption(resumed, step, settings);

  bool terminated = false;
  while (sampler.epoch() < flags.epochs && step < flags.max_steps) {
    if (sampler.state().cursor == 0) losses.reset();
    report.begin_epoch(sampler);
    for (const tutti::Batch& batch : loader.batches()) {
      const nn::Tensor loss = nn::cross_entropy(model(inputs_of(batch)), labels_of(batch));
      loss.backward();
      losses.add(loss, batch.size(), step + 1);
      if (!batch.ends_step) continue;  // The next batch is that of another virtual rank.

      optimizer->step();
      optimizer->zero_grad();
      scheduler.step();
      ++step;
      report.progress(sampler, losses.mean());

      terminated = saves && sigterm_arrived(world);
      if (sampler.state().cursor == sampler.size()) continue;  // The epoch's end saves anyway.
      if (terminated || step == flags.max_steps) break;
      if (flags.checkpoint_every > 0 && step % flags.checkpoint_every == 0) save();
    }
    losses.settle();
    report.end_training();

    // The line comes before the file, so that a job which is killed between them repeats it.
    if (!terminated || sampler.state().cursor == 0) {
      report.end_epoch(losses.mean(), data.test ? evaluate(world, model, *data.test, device)
                                                : std::optional<double>());
    }
    save();
    if (terminated) {
      report.note(fmt::format("Stopped by SIGTERM at step {}. --resume carries on.", step));
      return 128 + SIGTERM;
    }
  }

  if (step == 0) save();
  model.check_replicas();
  if (!flags.output.empty()) save_output(world, model, data.train, flags.output);
  return 0;
}

}  // namespace

int main(int argc, char** argv) { return run_job(argc, argv, train); }
