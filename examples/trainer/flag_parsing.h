// Declaring and parsing flags. CLI11 is slow to compile, so only a program's flags.cpp includes
// this.
#pragma once

#include <algorithm>
#include <charconv>
#include <functional>
#include <string_view>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <tutti/tutti.h>

#include "examples/trainer/common_flags.h"

inline constexpr std::int64_t kBillion = 1'000'000'000;

template <class Number>
Number parse_number(const std::string& flag, std::string_view text, Number least, Number most) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= least && value <= most) {
    return value;
  }
  throw CLI::ValidationError(flag,
                             fmt::format("\"{}\" is not a {}number from {} to {}", text,
                                         std::is_integral_v<Number> ? "whole " : "", least, most));
}

/// CLI11's own conversion would read 010 as 8, and let NaN through any range.
template <class Target, class Number>
CLI::Option* add_number(CLI::App& app, const std::string& flag, Target& target, Number least,
                        Number most, const std::string& help) {
  const auto store = [=, &target](const std::string& text) {
    target = parse_number(flag, text, least, most);
  };
  return app.add_option_function<std::string>(flag, store, help)
      ->type_name(std::is_integral_v<Number> ? "N" : "X");
}

CLI::Option* add_count(CLI::App& app, const std::string& flag, auto& target, std::int64_t least,
                       std::int64_t most, const std::string& help) {
  return add_number(app, flag, target, least, most, help);
}

inline CLI::Option* add_text(CLI::App& app, const std::string& flag, std::string& target,
                             const std::string& type, const std::string& help) {
  const auto is_given = [](const std::string& text) { return text.empty() ? "it is empty" : ""; };
  return app.add_option(flag, target, help)->type_name(type)->check(is_given);
}

inline CLI::Option* add_choice(CLI::App& app, const std::string& flag, std::string& target,
                               const std::vector<std::string>& choices, const std::string& help) {
  const std::string listed = CLI::detail::join(choices, ", ");
  const auto is_listed = [=](const std::string& text) {
    if (std::ranges::find(choices, text) != choices.end()) return std::string();
    return fmt::format("\"{}\" is not one of {}", text, listed);
  };
  return app.add_option(flag, target, fmt::format("{}: {}", help, listed))
      ->type_name("NAME")
      ->default_str(target)
      ->check(is_listed);
}

/// Shows a flag's type and default, but not which other flags it needs or excludes.
class ShortHelp : public CLI::Formatter {
 public:
  ShortHelp() { column_width(28); }

  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_items_expected_max() == 0) return "";
    const std::string usual = option->get_default_str();
    return fmt::format(" {}{}{}", option->get_type_name(), usual.empty() ? "" : "=", usual);
  }
};

/// Sets the style and adds --version. Call it before adding other flags.
inline void begin_flags(CLI::App& app) {
  app.set_version_flag("--version", tutti_version());
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.formatter(std::make_shared<ShortHelp>());
}

inline void add_schedule_and_seed(CLI::App& app, CommonFlags& flags) {
  add_choice(app, "--schedule", flags.schedule, {"constant", "step", "cosine", "warmup"},
             "Of the rate");
  add_number(app, "--seed", flags.seed, std::uint64_t{0}, ~std::uint64_t{0},
             "For the first weights and the order of samples")
      ->default_str("0");
}

inline void add_rank_flags(CLI::App& app, CommonFlags& flags) {
  app.option_defaults()->group("Ranks");
  add_choice(app, "--backend", flags.backend, {"auto", "shm", "tcp", "mpi", "nccl", "gloo"},
             "Overrides TUTTI_BACKEND");
  add_choice(app, "--device", flags.device, {"auto", "cpu", "cuda"}, "Where to compute");
  add_choice(app, "--shard", flags.shard, {"auto", "none", "optimizer", "full"},
             "What ranks split up");
  add_count(app, "--virtual-ranks", flags.virtual_ranks, 1, 1 << 20,
            "Give the bits of a run on this many ranks");
}

/// Gives --checkpoint, which `help` describes.
inline CLI::Option* add_checkpoint_flags(CLI::App& app, CommonFlags& flags,
                                         const std::string& help) {
  CLI::Option* checkpoint = add_text(app, "--checkpoint", flags.checkpoint, "FILE", help);
  add_count(app, "--checkpoint-every", flags.checkpoint_every, 0, kBillion * kBillion,
            "Also save every so many steps")
      ->needs(checkpoint);
  app.add_flag("--resume", flags.resume, "Carry on from --checkpoint, if it exists")
      ->needs(checkpoint);
  return checkpoint;
}

/// `check` runs after the parse, and refuses flags by throwing one of CLI11's errors.
inline void parse_or_throw_usage(CLI::App& app, int argc, char** argv, CommonFlags& flags,
                                 const std::function<void()>& check) {
  try {
    app.parse(argc, argv);
    flags.lr_is_given = app.count("--lr") > 0;
    check();
  } catch (const CLI::CallForHelp&) {
    throw Usage{app.help(), 0};
  } catch (const CLI::CallForVersion& version) {
    throw Usage{fmt::format("{}\n", version.what()), 0};
  } catch (const CLI::ParseError& error) {
    throw Usage{fmt::format("{}: {}. See --help.\n", app.get_name(), error.what()), 2};
  }
}
