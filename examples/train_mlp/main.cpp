// Trains a multilayer perceptron to classify, on any number of ranks:
//
//   mpirun -np 4 ./train_mlp
#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>

#include <fmt/core.h>

#include <tutti/data.h>
#include <tutti/helpers.h>
#include <tutti/nn.h>

#include "examples/train_mlp/dataset.h"
#include "examples/train_mlp/evaluation.h"
#include "examples/train_mlp/flags.h"
#include "examples/train_mlp/kept_data.h"
#include "examples/train_mlp/loss_meter.h"
#include "examples/train_mlp/memory.h"
#include "examples/train_mlp/model_file.h"
#include "examples/train_mlp/predictions.h"
#include "examples/train_mlp/report.h"
#include "examples/trainer/job.h"

namespace nn = tutti::nn;
using tutti::Communicator;
using tutti::Device;

namespace {

std::shared_ptr<nn::Module> make_mlp(const Widths& widths, Device device) {
  auto mlp = std::make_shared<nn::Sequential>();
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    if (layer > 1) mlp->add<nn::ReLU>();
    mlp->add<nn::Linear>(widths[layer - 1], widths[layer]);
  }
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

nn::Tensor inputs_of(const tutti::Batch& batch) { return nn::borrow(batch.fields[0]); }
nn::Tensor labels_of(const tutti::Batch& batch) { return nn::borrow(batch.fields[1]); }

Scores evaluate(const Evaluator& evaluator, const Data& data) {
  Scores scores;
  if (data.validation()) scores.validation = evaluator.score(*data.validation());
  if (data.test()) scores.test = evaluator.score(*data.test());
  return scores;
}

/// What a process keeps when its elastic job regroups, and `train` begins again.
struct Kept {
  KeptData data;
  /// The epochs whose lines are known to be out. The job may go back by some steps.
  std::int64_t reported_epochs = 0;
};

int train(tutti::Elastic& job, const Flags& flags, Kept& kept) {
  const Communicator& world = job.world();
  Report report(world, flags);
  const Device device = choose_device(world, flags);
  const nn::Shard shard = choose_shard(world, flags, device);

  // The data, read as an earlier run read its own, and dealt to the ranks.
  const std::optional<ModelFile> start = inspect_start(world, flags);
  if (device.is_cpu()) check_hidden_layers_fit(world, flags, shard);
  const Data& data = kept.data.get(world, flags, start);
  const tutti::UnlabelledData unlabelled = read_rows_to_predict(world, flags, data.schema());
  tutti::DistributedSampler sampler(world, data.train().size(),
                                    {.seed = flags.seed, .virtual_ranks = flags.virtual_ranks});
  tutti::Loader loader(
      data.train(), sampler,
      {.batch_size = flags.batch_size, .workers = flags.workers, .device = device});

  // The model, equal on all ranks.
  const Widths widths = choose_widths(data.schema(), flags, start);
  if (device.is_cpu()) check_run_fits(world, flags, widths, sampler.size(), shard);
  tutti::manual_seed(world, flags.seed);
  nn::DistributedDataParallel model(make_mlp(widths, device), world,
                                    {.shard = shard, .virtual_ranks = flags.virtual_ranks});
  const Evaluator evaluator(world, model, widths, device);
  const std::unique_ptr<nn::Optimizer> optimizer = make_optimizer(model, flags);
  const nn::Schedule schedule =
      choose_schedule(flags, flags.epochs * sampler.steps_per_epoch(flags.batch_size));
  const int ranks = std::max(flags.virtual_ranks, world.size());
  nn::Scheduler scheduler(*optimizer, [&](double lr, std::int64_t /*count*/) {
    return schedule(lr, place_of(sampler.state(), sampler.steps_per_epoch(flags.batch_size),
                                 flags.batch_size * ranks));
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
  const std::function<void()> settle = [&] { losses.settle(); };

  const bool goes_on = job.restore(checkpoint);
  const bool resumed = !goes_on && flags.resume && checkpoint.load_if_exists(flags.checkpoint);
  if (resumed && flags.lr_is_given) scheduler.set_base_lr(flags.lr);
  if (!goes_on && !resumed && start) load_model(world, model, widths, *start);

  // Both files say how to read data for the model. Older checkpoints do not, so it joins after the
  // load.
  tutti::Metadata schema = to_metadata(data.schema());
  tutti::Checkpoint output(world);
  output.add("", model);
  add_texts(output, schema);
  add_texts(checkpoint, schema);
  if (saves) checkpoint.check_writable(flags.checkpoint);
  if (!flags.output.empty()) output.check_writable(flags.output);
  if (saves) defer_stop_signals();
  if (goes_on) {
    report.note(fmt::format("Going on after step {}: {}.", step, tutti::describe(world)));
  } else {
    report.introduce(data, device);
    report.notes(unlabelled.notes);
    if (flags.resume)
      report.note(describe_resumption(flags, resumed, step, settings,
                                      describe_settings(flags, world.size())));
  }

  int signal = 0;
  while (sampler.epoch() < flags.epochs && step < flags.max_steps) {
    report.check_written();
    if (sampler.state().cursor == 0) losses.reset();
    const std::int64_t epoch = sampler.epoch();
    report.begin_epoch(sampler);
    for (const tutti::Batch& batch : loader.batches()) {
      const nn::Tensor loss = nn::cross_entropy(model(inputs_of(batch)), labels_of(batch));
      loss.backward();
      losses.add(loss, batch.size(), step + 1);
      if (!batch.ends_step) continue;  // The next batch is that of another virtual rank.

      losses.end_step();
      optimizer->step();
      optimizer->zero_grad();
      scheduler.step();
      ++step;
      report.progress(sampler, losses.mean());

      if (saves) signal = stop_signal(world);
      if (sampler.state().cursor == sampler.size()) continue;  // The epoch's end saves anyway.
      if (signal != 0 || step == flags.max_steps) break;
      if (flags.checkpoint_every > 0 && step % flags.checkpoint_every == 0) save();
      job.commit(checkpoint, settle);
    }
    losses.settle();
    report.end_training();

    // The line comes before the file, so that a job which is killed between them repeats it.
    const bool gets_line = signal == 0 || sampler.state().cursor == 0;
    if (gets_line) {
      const Scores scores = evaluate(evaluator, data);
      if (epoch >= kept.reported_epochs) report.end_epoch(losses.mean(), scores);
    }
    const auto note_line = [&] {
      if (gets_line) kept.reported_epochs = std::max(kept.reported_epochs, epoch + 1);
    };
    if (world.is_main()) note_line();
    save();
    note_line();  // Rank 0 has been in a call since.
    if (signal != 0) {
      report.note(describe_stop(signal, step));
      return 128 + signal;
    }
    job.commit(checkpoint);
  }

  if (flags.epochs == 0) {
    // With nothing held out, the data is there to test a model that was trained earlier.
    const bool is_test_set = start && !data.validation() && !data.test();
    report.evaluation(is_test_set ? Scores{.test = evaluator.score(data.train())}
                                  : evaluate(evaluator, data));
  }
  if (step == 0) save();
  model.check_replicas();
  if (!flags.output.empty()) output.save(flags.output, {.require_finite = true});
  if (unlabelled.rows) {
    write_predictions(world, evaluator.predict(*unlabelled.rows), data.schema().classes,
                      flags.predictions);
  }
  report.check_written();
  return 0;
}

/// Classifies with a model from a file, which needs no training set.
int predict(const Communicator& world, const Flags& flags) {
  Report report(world, flags);
  const Device device = choose_device(world, flags);
  const std::optional<ModelFile> file = inspect_start(world, flags);
  if (!file->schema) {
    throw std::runtime_error(
        file->path + " names no classes. Give its training set as --data, with --epochs 0.");
  }
  const tutti::UnlabelledData unlabelled = read_rows_to_predict(world, flags, *file->schema);
  report.notes(unlabelled.notes);

  const Widths widths = choose_widths(*file->schema, flags, file);
  if (device.is_cpu()) check_run_fits(world, flags, widths, 0, nn::Shard::None);
  const std::shared_ptr<nn::Module> model = make_mlp(widths, device);
  load_model(world, *model, widths, *file);
  write_predictions(world, Evaluator(world, *model, widths, device).predict(*unlabelled.rows),
                    file->schema->classes, flags.predictions);
  report.check_written();
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Kept kept;
  Flags flags;
  const auto prepare = [&] {
    if (!flags.only_predicts) kept.data.preload(flags);
  };
  const auto run = [&](tutti::Elastic& job) {
    return flags.only_predicts ? predict(job.world(), flags) : train(job, flags, kept);
  };
  return run_job({.name = "train_mlp",
                  .flags = flags,
                  .parse = [&] { flags = parse_flags(argc, argv); },
                  .describe = [&](int world_size) { return describe_job(flags, world_size); },
                  .run = run,
                  .memory_remedy = "Lower --hidden or --batch-size.",
                  .prepare = prepare,
                  .reword = with_flag_names});
}
