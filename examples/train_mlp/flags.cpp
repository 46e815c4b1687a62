#include "examples/train_mlp/flags.h"

#include <map>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "examples/train_mlp/memory.h"
#include "examples/trainer/flag_parsing.h"

namespace {

std::vector<std::int64_t> parse_widths(const std::string& text) {
  std::vector<std::int64_t> widths;
  if (text.empty() || text == "none") return widths;
  for (std::string& width : CLI::detail::split(text, ',')) {
    widths.push_back(parse_number<std::int64_t>("--hidden", CLI::detail::trim(width), 1, 1 << 20));
  }
  try {
    check_layers_fit(widths);
  } catch (const std::runtime_error& error) {
    throw CLI::ValidationError("--hidden", error.what());
  }
  return widths;
}

std::optional<std::size_t> parse_header(const std::string& text) {
  if (text == "auto") return {};
  return text == "none" ? 0 : parse_number<std::size_t>("--header", text, 1, kBillion);
}

std::optional<char> parse_separator(const std::string& text) {
  const std::map<std::string, char> names = {{"comma", ','}, {"semicolon", ';'}, {"bar", '|'},
                                             {"space", ' '}, {"tab", '\t'},      {"\\t", '\t'}};
  if (text == "auto") return {};
  if (text.size() == 1) return text.front();
  if (names.contains(text)) return names.at(text);
  throw CLI::ValidationError(
      "--separator",
      fmt::format("\"{}\" is not one ASCII character, comma, semicolon, tab, bar or space", text));
}

/// Refuses what would quietly lose a file or ignore a flag.
void check_together(const Flags& flags) {
  if (flags.momentum != 0 && flags.optimizer != "sgd") {
    throw CLI::ValidationError("--momentum needs --optimizer sgd");
  }
  if (flags.json && !flags.predict.empty() && flags.predictions.empty()) {
    throw CLI::ValidationError("--json takes standard output, so --predict needs --predictions");
  }
  if (same_file(flags.output, flags.checkpoint)) {
    throw CLI::ValidationError("--output and --checkpoint must be different files");
  }
  for (const std::string& model : {flags.init, flags.output, flags.checkpoint}) {
    if (same_file(model, flags.predictions)) {
      throw CLI::ValidationError(model + " holds a model, and would be overwritten");
    }
  }
  for (const std::string& input : {flags.data, flags.reading.test_data, flags.reading.label,
                                   flags.reading.test_label, flags.predict}) {
    if (same_file(input, flags.output) || same_file(input, flags.checkpoint) ||
        same_file(input, flags.predictions)) {
      throw CLI::ValidationError(input + " holds data, and would be overwritten");
    }
  }
}

/// Weighs the flags that were given against each other.
void settle(Flags& flags, const CLI::App& app) {
  const auto any_given = [&](std::initializer_list<const char*> names) {
    return std::ranges::any_of(names, [&](const char* name) { return app.count(name) > 0; });
  };
  flags.hidden_is_given = any_given({"--hidden"});
  const bool asks_to_train = any_given({"--epochs"}) && flags.epochs > 0;
  flags.only_predicts =
      !flags.init.empty() && !flags.predict.empty() && !asks_to_train &&
      !any_given({"--data", "--generated-data", "--validation", "--output", "--checkpoint"});
  if (!flags.predict.empty() && flags.epochs == 0 && flags.init.empty() && !flags.resume) {
    throw CLI::ValidationError("--predict needs a trained model: give --init, or some --epochs");
  }
  for (const char* name : {"--label", "--ignore", "--encoding", "--header", "--separator"}) {
    if (any_given({name}) && !any_given({"--data", "--predict"})) {
      throw CLI::RequiresError(name, "--data");
    }
  }
}

}  // namespace

std::string with_flag_names(std::string text) {
  text = CLI::detail::find_and_replace(text, "the label or ignore option", "--label or --ignore");
  for (const std::string name :
       {"label", "test label", "ignore", "decimal", "encoding", "header", "separator"}) {
    const std::string flag = "--" + CLI::detail::find_and_replace(name, " ", "-");
    for (const char* article : {"the", "The"}) {
      text = CLI::detail::find_and_replace(text, fmt::format("{} {} option", article, name), flag);
    }
  }
  return text;
}

Flags parse_flags(int argc, char** argv) {
  Flags flags;
  std::string hidden = "256,128";
  std::string decimal = "auto";
  std::string header = "auto";
  std::string separator = "auto";
  CLI::App app("Trains a multilayer perceptron to classify, on all ranks of a job.", "train_mlp");
  app.footer("Example: tutti-run -n 4 train_mlp --data iris.csv --standardize --epochs 50");
  begin_flags(app);

  app.option_defaults()->group("Data");
  CLI::Option* data =
      add_text(app, "--data", flags.data, "PATH",
               "IDX folder, .npy array, or CSV or TSV table. Default: Fashion-MNIST");
  add_text(app, "--label", flags.reading.label, "COLUMN",
           "Name, number from 1, or .npy file. Default: a column named like a label, or the last");
  add_text(app, "--test-data", flags.reading.test_data, "PATH", "Evaluate on this after each epoch")
      ->needs(data);
  add_text(app, "--test-label", flags.reading.test_label, "FILE", "The .npy labels of --test-data")
      ->needs(data);
  app.add_option("--ignore", flags.reading.ignore,
                 "A table's columns to leave out, such as id,name")
      ->type_name("LIST")
      ->delimiter(',')
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  add_number(app, "--validation", flags.validation, 0.0, 1.0,
             "Hold out this share of the training set, and evaluate on it")
      ->type_name("FRACTION");
  app.add_flag("--standardize", flags.reading.standardize,
               "Give each feature mean 0 and deviation 1");
  add_choice(app, "--decimal", decimal, {"auto", "point", "comma"}, "A table's decimal mark");
  add_text(app, "--encoding", flags.reading.encoding, "NAME",
           "A table's encoding, as iconv names it. Default: UTF-8, or else a guess");
  add_text(app, "--header", header, "LINE", "The line of a table's header, or none")
      ->default_str(header);
  add_text(app, "--separator", separator, "CHAR", "Between a table's cells; or tab, or space")
      ->default_str(separator);
  app.add_flag("--generated-data", flags.generated_data,
               "Train on generated data, as where Fashion-MNIST is missing")
      ->excludes(data);
  add_count(app, "--workers", flags.workers, 0, 256, "Threads that make batches ahead")
      ->default_str("0");

  app.option_defaults()->group("Training");
  app.add_option("--hidden", hidden, "Widths of the hidden layers, or none")
      ->type_name("LIST")
      ->default_str(hidden);
  add_count(app, "--epochs", flags.epochs, 0, kBillion, "Passes over the data; 0 only evaluates")
      ->default_str("3");
  add_count(app, "--batch-size", flags.batch_size, 1, kBillion, "Samples in a step, per rank")
      ->default_str("64");
  add_choice(app, "--optimizer", flags.optimizer, {"adamw", "adam", "sgd"},
             "With PyTorch's defaults");
  add_number(app, "--lr", flags.lr, 0.0, 1e38, "Learning rate")->default_str("0.001");
  add_number(app, "--momentum", flags.momentum, 0.0, 1.0, "For sgd")->default_str("0");
  add_number(app, "--weight-decay", flags.weight_decay, 0.0, 1e38,
             "Default: 0.01 for adamw, else 0");
  add_schedule_and_seed(app, flags);

  add_rank_flags(app, flags);

  app.option_defaults()->group("Files and output");
  add_text(app, "--init", flags.init, "FILE",
           "Start from these weights, or a checkpoint's, with their classes and statistics");
  add_text(app, "--output", flags.output, "FILE", "Write the final weights (safetensors)");
  add_checkpoint_flags(app, flags,
                       "Save the whole run after each epoch, and on SIGTERM or SIGUSR1");
  add_count(app, "--max-steps", flags.max_steps, 0, kBillion * kBillion,
            "Save and stop at this step, counted across resumes");
  CLI::Option* predict = add_text(app, "--predict", flags.predict, "FILE",
                                  "Classify these rows without labels at the end, and print a CSV");
  add_text(app, "--predictions", flags.predictions, "FILE", "Write that CSV here instead")
      ->needs(predict);
  app.add_flag("--json", flags.json, "Print one JSON object per epoch, and all else on stderr");

  parse_or_throw_usage(app, argc, argv, flags, [&] {
    flags.hidden = parse_widths(hidden);
    flags.reading.header_line = parse_header(header);
    flags.reading.separator = parse_separator(separator);
    settle(flags, app);
    check_together(flags);
  });
  if (decimal == "point") flags.reading.decimal = tutti::DecimalMark::Point;
  if (decimal == "comma") flags.reading.decimal = tutti::DecimalMark::Comma;
  return flags;
}

std::string describe_settings(const Flags& flags, int world_size) {
  std::string text =
      fmt::format("--batch-size {} --optimizer {} --lr {} --schedule {} --seed {}",
                  flags.batch_size, flags.optimizer, flags.lr, flags.schedule, flags.seed);
  if (flags.schedule != "constant") text += fmt::format(" --epochs {}", flags.epochs);
  if (flags.momentum != 0) text += fmt::format(" --momentum {}", flags.momentum);
  if (flags.weight_decay) text += fmt::format(" --weight-decay {}", *flags.weight_decay);
  if (flags.reading.standardize) text += " --standardize";
  if (flags.validation > 0) text += fmt::format(" --validation {}", flags.validation);
  return text + describe_ranks(flags, world_size);
}

std::string describe_job(const Flags& flags, int world_size) {
  return fmt::format("{}; --epochs {} --max-steps {} --checkpoint '{}' --output '{}'",
                     describe_settings(flags, world_size), flags.epochs, flags.max_steps,
                     flags.checkpoint, flags.output);
}
