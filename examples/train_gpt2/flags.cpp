#include "examples/train_gpt2/flags.h"

#include <filesystem>

#include "examples/train_gpt2/model.h"
#include "examples/trainer/flag_parsing.h"

namespace {

constexpr std::int64_t kMostSteps = kBillion * kBillion;

void add_model_flags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Model");
  CLI::Option* init = add_text(
      app, "--init", flags.init, "DIR",
      "Start from this folder's config.json and model.safetensors, or from a checkpoint's weights");
  add_count(app, "--layers", flags.layers, 1, Config::kMostLayers, "Blocks of a new model")
      ->default_str("4")
      ->excludes(init);
  add_count(app, "--heads", flags.heads, 1, Config::kLargestSize, "Its attention heads")
      ->default_str("4")
      ->excludes(init);
  add_count(app, "--width", flags.width, 1, Config::kLargestSize, "Its features for each token")
      ->default_str("256")
      ->excludes(init);
  add_count(app, "--vocab", flags.vocab, 1, Config::kLargestSize,
            "Its number of ids. Default: 256 for bytes, else 50257")
      ->excludes(init);
}

void add_training_flags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Training");
  add_count(app, "--seq-len", flags.seq_len, 1, Config::kLargestSize, "Tokens in a sample")
      ->default_str("128");
  add_count(app, "--batch-size", flags.batch_size, 1, kBillion, "Samples in a pass, per rank")
      ->default_str("4");
  add_count(app, "--accumulate", flags.accumulate, 1, kBillion, "Passes in a step")
      ->default_str("1");
  add_count(app, "--max-steps", flags.max_steps, 0, kMostSteps,
            "Stop at this step, counted across resumes");
  add_count(app, "--epochs", flags.epochs, 0, kBillion,
            "Passes over the data. Default: 1, or as many as --max-steps takes");
  add_number(app, "--lr", flags.lr, 0.0, 1e38, "Learning rate of AdamW")->default_str("0.0003");
  add_number(app, "--weight-decay", flags.weight_decay, 0.0, 1e38, "Of the matrices")
      ->default_str("0.1");
  add_number(app, "--clip", flags.clip, 0.0, 1e38, "The largest norm of the gradient; 0 for any")
      ->default_str("1");
  add_schedule_and_seed(app, flags);
  add_number(app, "--dropout", flags.dropout, 0.0, 1.0,
             "Of embeddings, attention weights and each block's two results")
      ->default_str("0");
  app.add_flag("--recompute", flags.recompute,
               "Save memory by running each block again in the backward pass");
  add_choice(app, "--precision", flags.precision, {"fp32", "tf32", "bf16"},
             "Of the operands of a GPU's matrix products");
}

void add_validation_flags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Validation");
  CLI::Option* share = add_number(app, "--validation", flags.validation, 0.0, 1.0,
                                  "Hold out this share at the end of --data")
                           ->type_name("FRACTION");
  add_text(app, "--validation-data", flags.validation_data, "FILE", "Validate on this file instead")
      ->excludes(share);
  add_count(app, "--validate-every", flags.validate_every, 1, kMostSteps,
            "Steps between validations")
      ->default_str("100");
  add_count(app, "--validation-samples", flags.validation_samples, 1, kBillion,
            "The most samples that a validation takes")
      ->default_str("256");
}

void add_output_flags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Files and output");
  add_text(app, "--output", flags.output, "DIR", "Write the final model here, for transformers");
  CLI::Option* checkpoint =
      add_checkpoint_flags(app, flags, "Save the whole run at its end, and on SIGTERM or SIGUSR1");
  add_count(app, "--keep-last", flags.keep_last, 0, kBillion,
            "Keep so many checkpoints under the numbers of their steps")
      ->needs(checkpoint);
  app.add_flag("--keep-best", flags.keep_best,
               "Keep the checkpoint with the lowest validation loss")
      ->needs(checkpoint);
  add_count(app, "--log-every", flags.log_every, 1, kMostSteps, "Steps between printed lines")
      ->default_str("10");
  add_count(app, "--sample", flags.sample, 0, kBillion, "Bytes that a byte model writes at the end")
      ->default_str("200");
  add_text(app, "--prompt", flags.prompt, "TEXT",
           "What that sample begins with. Default: a line break");
  app.add_flag("--json", flags.json, "Print one JSON object per step, and all else on stderr");
}

/// Refuses what would quietly lose a file or ignore a flag.
void check_together(const Flags& flags, const CLI::App& app) {
  if (flags.validation == 0 && flags.validation_data.empty()) {
    for (const char* name : {"--validate-every", "--validation-samples", "--keep-best"}) {
      if (app.count(name) > 0) throw CLI::RequiresError(name, "--validation or --validation-data");
    }
  }
  const auto is_in = [](const std::string& folder, const std::string& path) {
    const auto is_named = [&](const char* name) {
      return same_file(std::filesystem::path(folder) / name, path);
    };
    return !folder.empty() &&
           (same_file(folder, path) || is_named("model.safetensors") || is_named("config.json"));
  };
  if (is_in(flags.output, flags.checkpoint)) {
    throw CLI::ValidationError("--checkpoint must be another file than those of --output");
  }
  if (is_in(flags.init, flags.checkpoint) &&
      !(flags.resume && same_file(flags.init, flags.checkpoint))) {
    throw CLI::ValidationError(flags.checkpoint +
                               " holds the model of --init, and would be overwritten");
  }
  for (const std::string& input : {flags.data, flags.validation_data}) {
    if (same_file(input, flags.checkpoint) || is_in(flags.output, input)) {
      throw CLI::ValidationError(input + " holds data, and would be overwritten");
    }
  }
}

}  // namespace

Flags parse_flags(int argc, char** argv) {
  Flags flags;
  CLI::App app("Trains or fine-tunes GPT-2, on all ranks of a job.", "train_gpt2");
  app.footer("Example: tutti-run -n 2 train_gpt2 --data book.txt --max-steps 1000 --output model");
  begin_flags(app);

  app.option_defaults()->group("Data");
  add_text(app, "--data", flags.data, "FILE",
           "Token ids as .npy or as llm.c's or nanoGPT's .bin, or any other file as bytes")
      ->required();
  add_model_flags(app, flags);
  add_training_flags(app, flags);
  add_validation_flags(app, flags);
  add_rank_flags(app, flags);
  add_output_flags(app, flags);

  parse_or_throw_usage(app, argc, argv, flags, [&] { check_together(flags, app); });
  if (!flags.epochs && app.count("--max-steps") == 0) flags.epochs = 1;
  return flags;
}

std::int64_t planned_steps(const Flags& flags, std::int64_t steps_per_epoch) {
  if (!flags.epochs) return flags.max_steps;
  return std::min(*flags.epochs, kMostSteps / steps_per_epoch) * steps_per_epoch;
}

std::string describe_settings(const Flags& flags, int world_size) {
  std::string text = fmt::format(
      "--seq-len {} --batch-size {} --accumulate {} --lr {} --weight-decay {} --clip {} --dropout "
      "{} "
      "--schedule {} --seed {}",
      flags.seq_len, flags.batch_size, flags.accumulate, flags.lr, flags.weight_decay, flags.clip,
      flags.dropout, flags.schedule, flags.seed);
  if (flags.schedule != "constant") {
    text += flags.epochs ? fmt::format(" --epochs {}", *flags.epochs)
                         : fmt::format(" --max-steps {}", flags.max_steps);
  }
  if (flags.precision != "fp32") text += " --precision " + flags.precision;
  if (flags.validation > 0) text += fmt::format(" --validation {}", flags.validation);
  return text + describe_ranks(flags, world_size);
}

std::string describe_job(const Flags& flags, int world_size) {
  return fmt::format(
      "{}; --epochs {} --max-steps {} --validation-data '{}' --validate-every {} "
      "--validation-samples {} --checkpoint '{}' --checkpoint-every {} --keep-last {}{} "
      "--output '{}' --sample {} --prompt '{}'",
      describe_settings(flags, world_size), flags.epochs.value_or(0), flags.max_steps,
      flags.validation_data, flags.validate_every, flags.validation_samples, flags.checkpoint,
      flags.checkpoint_every, flags.keep_last, flags.keep_best ? " --keep-best" : "", flags.output,
      flags.sample, flags.prompt);
}
