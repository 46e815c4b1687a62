#include "examples/train_gpt2/start.h"

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <tutti/helpers.h>

#include "examples/train_gpt2/history.h"
#include "examples/train_gpt2/json.h"
#include "examples/train_gpt2/model_files.h"
#include "examples/trainer/footprint.h"

namespace {

/// `config`, with the sizes that the flags give.
Config with_sizes(Config config, const Flags& flags) {
  config.layers = flags.layers.value_or(config.layers);
  config.heads = flags.heads.value_or(config.heads);
  config.width = flags.width.value_or(config.width);
  config.vocab = flags.vocab.value_or(config.vocab);
  return config;
}

std::string new_config(const Flags& flags, bool data_holds_bytes) {
  Config usual = {.layers = 4, .heads = 4, .width = 256};
  if (data_holds_bytes) usual.vocab = 256;
  usual.positions = std::max<std::int64_t>(usual.positions, flags.seq_len);
  const Config config = with_sizes(usual, flags);
  if (config.width % config.heads != 0) {
    throw std::runtime_error(
        fmt::format("--width {} must be a multiple of --heads {}", config.width, config.heads));
  }
  return to_json(config);
}

/// Throws if the flags ask for another model than the checkpoint's.
std::string resumed_config(const Flags& flags) {
  const auto [stored, text] = read_config(flags.checkpoint);
  const bool has_init = std::filesystem::exists(flags.init);
  const Config asked = has_init ? read_config(flags.init).config : with_sizes(stored, flags);
  if (stored == asked) return text;
  throw std::runtime_error(
      fmt::format("{} holds another model than the flags ask for: --layers {} --heads {} --width "
                  "{} --vocab {}. "
                  "Resume with that run's flags, or give another --checkpoint.",
                  flags.checkpoint, stored.layers, stored.heads, stored.width, stored.vocab));
}

void check_nothing_is_lost(const Flags& flags, bool resumes, int generation) {
  // A later generation of an elastic job finds the files of the earlier ones.
  check_history(flags, !resumes && generation == 0);
  if (resumes || !would_replace(flags.output, flags.init)) return;
  throw std::runtime_error(
      fmt::format("{} holds the model of --init, and would be overwritten. Give another --output.",
                  flags.output));
}

std::vector<std::string> notes_on_files(const Flags& flags) {
  std::vector<std::string> notes;
  // Only a run that resumes gets here without it.
  if (!flags.init.empty() && !std::filesystem::exists(flags.init)) {
    notes.push_back(fmt::format(
        "--init {} does not exist. The weights come from the checkpoint, but no tokenizer will be "
        "copied to --output.",
        flags.init));
  }
  if (const auto names = leftovers_in(flags.output, flags.init); !names.empty()) {
    notes.push_back(fmt::format(
        "{} has files that this run will not replace: {}. Remove them if they are an earlier "
        "model's.",
        flags.output, fmt::join(names, ", ")));
  }
  return notes;
}

}  // namespace

Start choose_start(const tutti::Communicator& world, const Flags& flags, bool data_holds_bytes) {
  Start start;
  tutti::on_main(world, [&] {
    start.resumes = flags.resume && std::filesystem::exists(flags.checkpoint);
    start.config_text = start.resumes        ? resumed_config(flags)
                        : flags.init.empty() ? new_config(flags, data_holds_bytes)
                                             : read_config(flags.init).text;
    check_nothing_is_lost(flags, start.resumes, world.job().generation);
    start.notes = notes_on_files(flags);
  });
  start.resumes = tutti::any(world, start.resumes);
  start.config_text = world.all_gather_strings(start.config_text).front();
  start.config = parse_config(start.config_text, "the config");
  if (std::cmp_greater(flags.seq_len, start.config.positions)) {
    throw std::runtime_error(
        fmt::format("--seq-len is {}, but the model has only {} positions. Give at most that.",
                    flags.seq_len, start.config.positions));
  }

  start.fill = [](const std::string& /*name*/, std::span<float> values) {
    std::ranges::fill(values, 0);
  };
  tutti::on_main(world, [&] {
    if (start.resumes) return;
    start.fill = flags.init.empty() ? random_weights(start.config, flags.seed)
                                    : stored_weights(flags.init, start.config);
  });
  return start;
}

void check_same_samples(const tutti::Communicator& world, const Flags& flags, std::size_t samples) {
  tutti::on_main(world, [&] {
    const tutti::SafetensorsFile file(flags.checkpoint);
    const std::int64_t stored = file.read<std::int64_t>("sampler/size").at(0);
    if (std::cmp_equal(stored, samples)) return;
    throw std::runtime_error(fmt::format(
        "{} was made on {} samples, but these flags give {}. That run began with {}. Resume with "
        "its --data, --seq-len and --validation, or give the file to --init for a new run.",
        flags.checkpoint, stored, samples, file.metadata().at(kSettingsKey)));
  });
}

void check_run_fits(const tutti::Communicator& world, const Flags& flags, const Config& config,
                    tutti::nn::Shard shard) {
  const bool trains = flags.max_steps > 0 && flags.epochs != 0;
  const auto width = static_cast<double>(config.width);
  const double block = width * (4 * width + 2.0 * config.inner);
  const double table = width * config.vocab;
  const double parameters = table + width * config.positions + block * config.layers;
  const double moments = 2 * parameters / (shard == tutti::nn::Shard::None ? 1 : world.size());
  // The backward pass needs the input of each product, or with --recompute that of each block.
  const double kept = 6 * width + config.inner;
  const double activations =
      static_cast<double>(flags.batch_size) * flags.seq_len *
      (flags.recompute ? width * config.layers + kept : kept * config.layers);

  const Footprint footprint(world);
  // The moments come into being only after the first backward pass.
  const double floats =
      footprint.weights_and_gradients(shard, parameters, std::max(table, block), trains) +
      (trains ? std::max(moments, activations) : 0);
  if (trains && activations > floats / 2) {
    footprint.require(
        floats, fmt::format("a pass over {} samples of {} tokens", flags.batch_size, flags.seq_len),
        "Lower --batch-size and raise --accumulate, or give --recompute.");
  } else {
    footprint.require(floats, fmt::format("a model of {:.0f} or more parameters", parameters),
                      "Take a smaller one, or give --shard full and more hosts.");
  }
}
