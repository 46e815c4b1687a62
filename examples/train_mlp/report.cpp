#include "examples/train_mlp/report.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <string_view>

#include <fmt/core.h>

#include <tutti/helpers.h>

namespace {

std::string output_of(int process) {
  std::array<char, 256> target{};
  const std::string link = fmt::format("/proc/{}/fd/1", process);
  return ::readlink(link.c_str(), target.data(), target.size() - 1) > 0 ? target.data() : "";
}

int parent_of(int process) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) return std::stoi(line.substr(5));
  }
  return 0;
}

bool is_terminal(std::FILE* stream, const tutti::Communicator& world) {
  const char* kind = std::getenv("TERM");
  if (::isatty(::fileno(stream)) == 0 || (kind != nullptr && kind == std::string_view("dumb"))) {
    return false;
  }
  if (stream != stdout || world.job().launcher != "open-mpi") return true;
  // Open MPI gives each rank a terminal even when it writes to a file, so its own output decides.
  const std::string mine = output_of(::getpid());
  int launcher = ::getppid();
  while (launcher > 0 && output_of(launcher) == mine) launcher = parent_of(launcher);
  const std::string output = output_of(launcher);
  return output.starts_with("/dev/pts/") || output.starts_with("/dev/tty");
}

std::size_t width_of(std::FILE* terminal) {
  winsize size{};
  return ::ioctl(::fileno(terminal), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string clock_time(double seconds) {
  const auto whole = static_cast<long>(std::min(seconds + 0.5, 1e9));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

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
    : world_(world),
      flags_(flags),
      text_(flags.json || (!flags.predict.empty() && flags.predictions.empty()) ? stderr : stdout),
      has_bar_(world.is_main() && is_terminal(text_, world)) {}

Report::~Report() { draw(""); }

void Report::note(const std::string& text) {
  draw("");
  if (world_.is_main()) put(text_, text + '\n');
}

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

void Report::resumption(bool resumed, std::int64_t step, const std::string& settings) {
  if (!resumed) {
    note(fmt::format("{} does not exist yet: starting afresh.", flags_.checkpoint));
    return;
  }
  note(fmt::format("Resuming from {} after step {}.", flags_.checkpoint, step));
  if (settings != describe_settings(flags_, world_.size())) {
    note(fmt::format("That run began with other settings: {}. Its {} in force.", settings,
                     flags_.lr_is_given ? "seed stays" : "seed and rate stay"));
  }
}

void Report::begin_epoch(const tutti::DistributedSampler& sampler) {
  epoch_ = sampler.epoch();
  first_cursor_ = cursor_ = sampler.state().cursor;
  size_ = sampler.size();
  next_drawing_ = start_ = Clock::now();
}

void Report::progress(const tutti::DistributedSampler& sampler, double loss) {
  cursor_ = sampler.state().cursor;
  if (!has_bar_ || Clock::now() < next_drawing_) return;
  next_drawing_ = Clock::now() + std::chrono::milliseconds(100);

  constexpr std::size_t kBarWidth = 20;
  const double rate = rate_so_far();
  const double samples_left = static_cast<double>(flags_.epochs - epoch_) * size_ - cursor_;
  draw(fmt::format("epoch {}/{} [{:<{}}] {:3}%  {:.0f} samples/s  {} left{}", epoch_ + 1,
                   flags_.epochs, std::string(kBarWidth * cursor_ / size_, '='), kBarWidth,
                   100 * cursor_ / size_, rate, clock_time(samples_left / rate),
                   loss > 0 ? fmt::format("  loss {:.3f}", loss) : ""));
}

void Report::end_training() { rate_ = rate_so_far(); }

void Report::end_epoch(double loss, const Scores& scores) {
  if (flags_.json) {
    put_row({epoch_, loss, rate_, scores, world_.size(), world_.backend()});
    return;
  }
  note(fmt::format("epoch {}/{}{}  loss {:.4f}{}  {:.0f} samples/s", epoch_ + 1, flags_.epochs,
                   cursor_ < size_ ? fmt::format(" ({}%)", 100 * cursor_ / size_) : "", loss,
                   describe_scores(scores), rate_));
}

void Report::evaluation(const Scores& scores) {
  if (!scores.validation && !scores.test) return;
  if (flags_.json) {
    put_row({.scores = scores, .world_size = world_.size(), .backend = world_.backend()});
  } else {
    note(describe_scores(scores).substr(2));
  }
}

void Report::check_written() const {
  tutti::on_main(world_, [&] {
    if (!write_error_.empty()) throw std::runtime_error(write_error_);
  });
}

void Report::put(std::FILE* stream, const std::string& text) {
  if (std::fputs(text.c_str(), stream) >= 0 && std::fflush(stream) == 0) return;
  const int cause = errno;
  // Whoever closes the stream of notes does not want them.
  if (!write_error_.empty() || (cause == EBADF && stream == text_)) return;
  write_error_ = fmt::format("cannot write to standard {}: {}",
                             stream == stdout ? "output" : "error", std::strerror(cause));
}

void Report::put_row(const EpochRow& row) {
  draw("");
  if (world_.is_main()) put(stdout, to_json(row) + '\n');
}

double Report::rate_so_far() const {
  const double seconds = tutti::Seconds(Clock::now() - start_).count();
  return static_cast<double>(cursor_ - first_cursor_) / std::max(seconds, 1e-9);
}

/// Replaces the bar; an empty line removes it.
void Report::draw(const std::string& line) {
  if (line.empty() && !bar_shows_) return;
  put(text_, fmt::format("\r{}\x1B[K", line.substr(0, width_of(text_) - 1)));
  bar_shows_ = !line.empty();
}
