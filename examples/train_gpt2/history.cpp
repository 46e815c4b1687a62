#include "examples/train_gpt2/history.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>
#include <stdexcept>

#include <fmt/core.h>

#include <tutti/helpers.h>

#include "examples/train_gpt2/evaluation.h"

namespace fs = std::filesystem;

namespace {

constexpr const char* kLossKey = "best_loss";
constexpr const char* kValidationKey = "validation";

fs::path with_suffix(const fs::path& checkpoint, const std::string& suffix) {
  return checkpoint.parent_path() /
         (checkpoint.stem().string() + suffix + checkpoint.extension().string());
}

fs::path best_path(const fs::path& checkpoint) { return with_suffix(checkpoint, "-best"); }

fs::path step_path(const fs::path& checkpoint, std::int64_t step) {
  return with_suffix(checkpoint, fmt::format("-step{}", step));
}

std::set<std::int64_t> kept_steps(const fs::path& checkpoint) {
  const std::size_t prefix = (checkpoint.stem().string() + "-step").size();
  std::set<std::int64_t> steps;
  std::error_code has_no_folder;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(fs::absolute(checkpoint).parent_path(), has_no_folder)) {
    const std::string name = entry.path().filename();
    std::int64_t step = 0;
    std::from_chars(name.data() + std::min(prefix, name.size()), name.data() + name.size(), step);
    if (step >= 0 && name == step_path(checkpoint, step).filename()) steps.insert(step);
  }
  return steps;
}

/// Of the files of steps up to `step`, removes all but the last `count`.
void keep_last(const fs::path& checkpoint, std::int64_t step, std::size_t count) {
  // Later steps are those of a run that went further. They are not this one's to remove.
  std::set<std::int64_t> steps = kept_steps(checkpoint);
  steps.erase(steps.upper_bound(step), steps.end());
  for (; steps.size() > count; steps.erase(steps.begin())) {
    fs::remove(step_path(checkpoint, *steps.begin()));
  }
}

/// Gives the best file a name that is free, and returns that.
fs::path set_best_aside(const fs::path& checkpoint) {
  for (int number = 1;; ++number) {
    fs::path path = with_suffix(checkpoint, fmt::format("-best-old{}", number));
    if (fs::exists(fs::symlink_status(path))) continue;
    fs::rename(best_path(checkpoint), path);
    return path;
  }
}

}  // namespace

void check_history(const Flags& flags, bool is_new) {
  const auto spare_init = [&](const fs::path& path, const char* flag) {
    if (!same_file(path, flags.init)) return;
    throw std::runtime_error(fmt::format(
        "{} holds the model of --init, and {} would replace or remove it. Copy it to another "
        "name, or give another --checkpoint.",
        flags.init, flag));
  };
  if (flags.keep_last > 0) {
    for (const std::int64_t step : kept_steps(flags.checkpoint)) {
      spare_init(step_path(flags.checkpoint, step), "--keep-last");
    }
  }
  const fs::path best = best_path(flags.checkpoint);
  if (!flags.keep_best || !fs::exists(best)) return;
  spare_init(best, "--keep-best");
  if (!is_new) return;
  throw std::runtime_error(fmt::format(
      "{} holds the best step of an earlier run. To carry that run on, {}give --resume. To start "
      "anew, move the file away or give another --checkpoint.",
      best.string(),
      fs::exists(flags.checkpoint) ? "" : fmt::format("copy it to {} and ", flags.checkpoint)));
}

History::History(const tutti::Communicator& world, const Flags& flags,
                 tutti::Checkpoint& checkpoint)
    : world_(world), flags_(flags), checkpoint_(checkpoint) {
  checkpoint_.add(kLossKey, best_loss_);
}

void History::find_best(const Samples& validation, Report& report) {
  checkpoint_.add(kValidationKey, validation_);
  best_loss_ = std::numeric_limits<double>::max();
  tutti::on_main(world_, [&] {
    validation_ = identify_validation(flags_, validation);
    const std::string path = best_path(flags_.checkpoint);
    if (!fs::exists(path)) return;
    const tutti::SafetensorsFile file(path);
    const tutti::Metadata& texts = file.metadata();
    if (texts.contains(kValidationKey) && texts.at(kValidationKey) == validation_) {
      file.read(kLossKey, {&best_loss_, 1});
      return;
    }
    report.note(
        fmt::format("{} was the best on other validation samples, so the best starts anew. That "
                    "file is now {}.",
                    path, set_best_aside(flags_.checkpoint).string()));
  });
  world_.broadcast({&best_loss_, 1}, 0);
}

void History::save_step(const StepRow& row, bool is_due) {
  const double loss = row.validation_loss.value_or(best_loss_);
  const bool is_best = flags_.keep_best && loss < best_loss_;
  if (is_best) {
    best_loss_ = loss;
    save(best_path(flags_.checkpoint));
  }
  // With a best file but no latest, --resume would be refused.
  if (is_due || is_best) save_latest();
  if (!is_due || flags_.keep_last == 0) return;
  // A hard link would be cheaper, but a copy over the latest would then change this file too.
  save(step_path(flags_.checkpoint, row.step));
  tutti::on_main(world_, [&] { keep_last(flags_.checkpoint, row.step, flags_.keep_last); });
}
