#include "examples/train_mlp/report.h"

#include <algorithm>

#include <fmt/core.h>

#include <tutti/helpers.h>

namespace {

std::string describe_score(const char* set, const std::optional<Score>& score) {
  if (!score) return "";
  return fmt::format("  {0} accuracy {1:.2f}%  {0} loss {2:.4f}", set, 100 * score->accuracy,
                     score->loss);
}

std::string describe_scores(const Scores& scores) {
  return describe_score("validation", scores.validation) + describe_score("test", scores.test);
}

}  // namespace

Report::Report(const tutti::Communicator& world, const Flags& flags)
    : Console(world, flags.json || (!flags.predict.empty() && flags.predictions.empty())),
      world_(world),
      flags_(flags) {}

void Report::notes(const std::vector<std::string>& texts) {
  for (const std::string& text : texts) note(with_flag_names(text));
}

void Report::introduce(const Data& data, tutti::Device device) {
  note(fmt::format(
      "{} on {}: {} samples, {}{} to test, {} features, {} classes.",
      flags_.epochs == 0 && !flags_.init.empty() ? "Evaluating" : "Training", data.name(),
      data.train().size(),
      data.validation() ? fmt::format("{} to validate, ", data.validation()->size()) : "",
      data.test() ? std::to_string(data.test()->size()) : "none", data.schema().features,
      data.schema().classes.size()));
  notes(data.notes());
  note(fmt::format("{}; computing on {}.", tutti::describe(world_),
                   device.is_cpu() ? "cpu" : "cuda"));
}

void Report::begin_epoch(const tutti::DistributedSampler& sampler) {
  epoch_ = sampler.epoch();
  first_cursor_ = cursor_ = sampler.state().cursor;
  size_ = sampler.size();
  start_ = Clock::now();
}

void Report::progress(const tutti::DistributedSampler& sampler, double loss) {
  cursor_ = sampler.state().cursor;
  if (!is_bar_due()) return;
  const double rate = rate_so_far();
  const double samples_left = static_cast<double>(flags_.epochs - epoch_) * size_ - cursor_;
  draw_bar(fmt::format("epoch {}/{} {}  {:.0f} samples/s  {} left{}", epoch_ + 1, flags_.epochs,
                       progress_bar(cursor_, size_), rate, clock_time(samples_left / rate),
                       loss > 0 ? fmt::format("  loss {:.3f}", loss) : ""));
}

void Report::end_training() { rate_ = rate_so_far(); }

void Report::end_epoch(double loss, const Scores& scores) {
  if (flags_.json) {
    put_row(to_json(EpochRow{epoch_, loss, rate_, scores, world_.size(), world_.backend()}));
    return;
  }
  note(fmt::format("epoch {}/{}{}  loss {:.4f}{}  {:.0f} samples/s", epoch_ + 1, flags_.epochs,
                   cursor_ < size_ ? fmt::format(" ({}%)", 100 * cursor_ / size_) : "", loss,
                   describe_scores(scores), rate_));
}

void Report::evaluation(const Scores& scores) {
  if (!scores.validation && !scores.test) return;
  if (flags_.json) {
    put_row(to_json(
        EpochRow{.scores = scores, .world_size = world_.size(), .backend = world_.backend()}));
  } else {
    note(describe_scores(scores).substr(2));
  }
}

double Report::rate_so_far() const {
  const double seconds = tutti::Seconds(Clock::now() - start_).count();
  return static_cast<double>(cursor_ - first_cursor_) / std::max(seconds, 1e-9);
}
