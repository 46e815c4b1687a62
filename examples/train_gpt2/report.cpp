#include "examples/train_gpt2/report.h"

#include <algorithm>

#include <fmt/core.h>

#include <tutti/helpers.h>

namespace {

/// Control characters, of ASCII and of Latin-1, become question marks: they would steer a terminal.
std::string printable(const std::string& bytes) {
  std::string text;
  for (const unsigned char byte : to_valid_utf8(bytes)) {
    const bool is_latin_control = text.ends_with('\xC2') && byte < 0xA0;
    if (is_latin_control) text.pop_back();
    const bool is_control = (byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7F;
    if (byte != '\r') text += is_control || is_latin_control ? '?' : static_cast<char>(byte);
  }
  return text;
}

}  // namespace

Report::Report(const tutti::Communicator& world, const Flags& flags)
    : Console(world, flags.json), world_(world), flags_(flags) {}

void Report::introduce(const Corpus& corpus, const Config& config, const tutti::nn::Module& model,
                       tutti::Device device) {
  const TokenFile& file = *corpus.train.file;
  note(fmt::format("Training on {} ({}): {} tokens, {} to validate.", file.path(), file.format(),
                   corpus.train.tokens,
                   corpus.validation ? std::to_string(corpus.validation->tokens) : "none"));
  std::int64_t parameters = 0;
  for (const tutti::nn::Tensor& parameter : model.parameters()) parameters += parameter.numel();
  note(fmt::format("The model has {} parameters: layers {}, heads {}, width {}, vocabulary {}.",
                   parameters, config.layers, config.heads, config.width, config.vocab));
  if (file.holds_bytes() && config.vocab > 256 && !flags_.init.empty()) {
    note(
        "Each byte counts as one id. If the model has a tokenizer, turn the text into its ids with "
        "text_to_ids.py first.");
  }
  note(fmt::format("{}; computing on {}.", tutti::describe(world_),
                   device.is_cpu() ? "cpu" : "cuda"));
}

void Report::begin_step() {
  step_start_ = Clock::now();
  if (!run_start_) run_start_ = step_start_;
  ++steps_taken_;
}

double Report::tokens_per_s() const {
  const double tokens = static_cast<double>(flags_.batch_size * flags_.accumulate) *
                        flags_.seq_len * std::max(flags_.virtual_ranks, world_.size());
  return tokens / std::max(tutti::Seconds(Clock::now() - step_start_).count(), 1e-9);
}

void Report::end_step(const StepRow& row, std::int64_t last_step) {
  if (flags_.json) {
    put_row(to_json(row, world_.size(), world_.backend()));
  } else if (row.step == 1 || row.step % flags_.log_every == 0 || row.step == last_step ||
             row.validation_loss) {
    note(fmt::format(
        "step {}/{}  loss {:.4f}{}  {:.0f} tokens/s", row.step, last_step, row.loss,
        row.validation_loss ? fmt::format("  validation loss {:.4f}", *row.validation_loss) : "",
        row.tokens_per_s));
  }
  if (!is_bar_due()) return;
  const double seconds_per_step = tutti::Seconds(Clock::now() - *run_start_).count() / steps_taken_;
  draw_bar(fmt::format("step {}/{} {}  {:.0f} tokens/s  {} left  loss {:.3f}", row.step, last_step,
                       progress_bar(row.step, last_step), row.tokens_per_s,
                       clock_time(seconds_per_step * (last_step - row.step)), row.loss));
}

void Report::sample(const std::string& bytes) {
  note(fmt::format("Sample:{}{}", bytes.starts_with('\n') ? "" : "\n", printable(bytes)));
}
