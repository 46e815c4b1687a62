// Trains or fine-tunes GPT-2, on any number of ranks:
//
//   tutti-run -n 2 ./train_gpt2 --init distilgpt2 --data tokens.npy --output tuned
#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <optional>
#include <stdexcept>

#include <fmt/core.h>

#include <tutti/helpers.h>
#include <tutti/nn.h>

#include "examples/train_gpt2/corpus.h"
#include "examples/train_gpt2/evaluation.h"
#include "examples/train_gpt2/flags.h"
#include "examples/train_gpt2/history.h"
#include "examples/train_gpt2/model.h"
#include "examples/train_gpt2/model_files.h"
#include "examples/train_gpt2/report.h"
#include "examples/train_gpt2/start.h"
#include "examples/trainer/job.h"

namespace nn = tutti::nn;
using tutti::Communicator;

namespace {

/// Matrices decay; biases and the scales of the norms do not.
nn::AdamW make_optimizer(const nn::Module& model, const Flags& flags) {
  std::vector<nn::Tensor> matrices;
  std::vector<nn::Tensor> vectors;
  for (const nn::Tensor& parameter : model.parameters()) {
    (parameter.dim() > 1 ? matrices : vectors).push_back(parameter);
  }
  nn::AdamW optimizer(matrices,
                      {.lr = flags.lr, .beta2 = 0.95, .weight_decay = flags.weight_decay});
  optimizer.add_param_group(vectors, {.lr = flags.lr, .beta2 = 0.95, .weight_decay = 0});
  return optimizer;
}

void choose_precision(const Flags& flags, tutti::Device device, Report& report) {
  if (flags.precision == "fp32") return;
  if (device.is_cpu()) {
    report.note(fmt::format("--precision {} needs a GPU's tensor cores. The CPU computes in fp32.",
                            flags.precision));
    return;
  }
  nn::set_matmul_precision(flags.precision == "tf32" ? nn::Precision::TF32
                                                     : nn::Precision::BFloat16);
}

/// Runs one rank's passes of a step, and gives their mean loss. Only the last exchanges gradients.
nn::Tensor run_passes(nn::DistributedDataParallel& model, Gpt2& gpt2,
                      const std::vector<nn::Tensor>& passes) {
  const auto run = [&](const nn::Tensor& windows) {
    const nn::Tensor loss = gpt2.loss(windows) / static_cast<float>(passes.size());
    loss.backward();
    return loss.detach();
  };
  nn::Tensor sum = nn::zeros({}, tutti::DType::Float32, passes.front().device());
  for (std::size_t pass = 0; pass + 1 < passes.size(); ++pass) {
    const auto paused = model.no_sync();
    sum = sum + run(passes[pass]);
  }
  return sum + run(passes.back());
}

/// Collective. Adds the losses in the order of the virtual ranks, whichever process has them.
double mean_loss(const Communicator& world, const Flags& flags, const std::vector<int>& local_ranks,
                 const std::vector<nn::Tensor>& local_losses) {
  std::vector<double> losses(std::max(flags.virtual_ranks, world.size()));
  for (std::size_t at = 0; at < local_ranks.size(); ++at) {
    losses[local_ranks[at]] = local_losses[at].item();
  }
  world.all_reduce(losses);
  return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(losses.size());
}

void require_finite(const StepRow& row) {
  if (std::isfinite(row.loss + row.validation_loss.value_or(0))) return;
  throw std::runtime_error(fmt::format(
      "the loss is not finite at step {}, so nothing from then on was saved. Try a lower --lr.",
      row.step));
}

/// `reported_steps` are those whose lines are known to be out. It outlives this function, which an
/// elastic job runs again from some steps back.
int train(tutti::Elastic& job, const Flags& flags, std::int64_t& reported_steps) {
  const Communicator& world = job.world();
  Report report(world, flags);
  const tutti::Device device = choose_device(world, flags);
  const nn::Shard shard = choose_shard(world, flags, device);
  choose_precision(flags, device, report);

  // The data, mapped by each rank and dealt to all.
  const std::shared_ptr<const TokenFile> data = open_tokens(world, flags.data);
  Start start = choose_start(world, flags, data->holds_bytes());
  const Corpus corpus = make_corpus(world, flags, data, start.config.vocab);
  if (start.resumes) check_same_samples(world, flags, corpus.train.size());
  StepSampler sampler(world, flags, corpus.train.size());

  // The model. Wrapping it has rank 0 read or draw one tensor after another, and send it on.
  if (device.is_cpu()) check_run_fits(world, flags, start.config, shard);
  tutti::manual_seed(world, flags.seed);
  const auto gpt2 = std::make_shared<Gpt2>(
      start.config, start.fill,
      ModelOptions{static_cast<float>(flags.dropout), flags.recompute, device});
  nn::DistributedDataParallel model(
      gpt2, world,
      {.shard = shard, .virtual_ranks = flags.virtual_ranks, .is_unit = Gpt2::is_block});
  const std::vector<nn::Tensor> parameters = model.parameters();
  nn::AdamW optimizer = make_optimizer(model, flags);
  const std::int64_t steps = planned_steps(flags, sampler.steps_per_epoch());
  const nn::Schedule schedule = choose_schedule(flags, steps);

  // All that it takes to carry on later with the same bits.
  std::int64_t step = 0;
  double base_lr = flags.lr;
  std::string settings = describe_settings(flags, world.size());
  tutti::Checkpoint checkpoint = nn::make_checkpoint(world, model, optimizer);
  checkpoint.add("sampler", sampler.position());
  checkpoint.add("step", step);
  checkpoint.add("base_lr", base_lr);
  checkpoint.add(kSettingsKey, settings);
  checkpoint.add(kConfigKey, start.config_text);
  History history(world, flags, checkpoint);
  const bool saves = !flags.checkpoint.empty();

  const bool goes_on = job.restore(checkpoint);
  if (!goes_on && start.resumes) {
    checkpoint.load(flags.checkpoint);
    if (flags.lr_is_given) base_lr = flags.lr;
  }
  // Earlier steps may have had another size, so only the sampler knows how far the epochs are.
  const std::int64_t last_step =
      flags.epochs ? std::min(step + sampler.steps_until(steps), flags.max_steps) : steps;

  std::optional<ModelFolder> output;
  if (!flags.output.empty()) output.emplace(world, model, flags.output);
  if (saves) checkpoint.check_writable(flags.checkpoint);
  if (saves) defer_stop_signals();
  if (goes_on) {
    report.note(fmt::format("Going on after step {}: {}.", step, tutti::describe(world)));
  } else {
    report.introduce(corpus, start.config, model, device);
    for (const std::string& note : start.notes) report.note(note);
    if (flags.resume) {
      report.note(describe_resumption(flags, start.resumes, step, settings,
                                      describe_settings(flags, world.size())));
    }
  }
  if (flags.keep_best && step < last_step) history.find_best(*corpus.validation, report);

  const auto validate = [&] {
    return validation_loss(world, flags, *gpt2, *corpus.validation, device);
  };
  if (step >= last_step && corpus.validation && !goes_on) {
    report.note(fmt::format("validation loss {:.4f}", validate()));
  }
  while (step < last_step) {
    report.begin_step();
    const double lr = schedule(base_lr, flags.epochs ? sampler.place() : step);
    std::vector<nn::Tensor> losses;
    for (const nn::Tensor& batch : corpus.train.read(world, sampler.next(), device)) {
      losses.push_back(
          run_passes(model, *gpt2, batch.split(static_cast<std::int64_t>(flags.batch_size))));
    }
    if (flags.clip > 0) nn::clip_grad_norm(parameters, static_cast<float>(flags.clip));
    for (std::size_t group = 0; group < optimizer.group_count(); ++group) {
      optimizer.set_lr(lr, group);
    }
    optimizer.step();
    optimizer.zero_grad();
    ++step;

    const auto is_due = [&](std::int64_t every) {
      return step == last_step || (every > 0 && step % every == 0);
    };
    StepRow row = {step, mean_loss(world, flags, model.local_ranks(), losses),
                   report.tokens_per_s()};
    if (corpus.validation && is_due(flags.validate_every)) row.validation_loss = validate();
    require_finite(row);

    // The line comes before the files, so that a job which is killed between them repeats it.
    if (step > reported_steps) report.end_step(row, last_step);
    if (world.is_main()) reported_steps = std::max(reported_steps, step);
    const int signal = saves ? stop_signal(world) : 0;
    const bool stops = report.has_lost_output() || signal != 0;
    reported_steps = std::max(reported_steps, step);  // Rank 0 has been in a call since.

    if (saves) history.save_step(row, stops || is_due(flags.checkpoint_every));
    if (stops) {
      report.check_written();
      report.note(describe_stop(signal, step));
      return 128 + signal;
    }
    job.commit(checkpoint);
  }

  if (saves && step == 0) history.save_latest();
  model.check_replicas();
  if (output) output->save(start.config_text, flags.init);
  if (data->holds_bytes() && start.config.vocab == 256 && flags.sample > 0) {
    report.sample(draw_sample(flags, *gpt2, device));
  }
  report.check_written();
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  std::int64_t reported_steps = 0;
  return run_job({.name = "train_gpt2",
                  .flags = flags,
                  .parse = [&] { flags = parse_flags(argc, argv); },
                  .describe = [&](int world_size) { return describe_job(flags, world_size); },
                  .run = [&](tutti::Elastic& job) { return train(job, flags, reported_steps); },
                  .memory_remedy = "Lower --batch-size, or give --recompute or --shard full."});
}
