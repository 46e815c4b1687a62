#include "examples/trainer/console.h"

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

}  // namespace

std::string clock_time(double seconds) {
  const auto whole = static_cast<long>(std::min(seconds + 0.5, 1e9));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string progress_bar(double done, double total) {
  constexpr int kWidth = 20;
  return fmt::format("[{:<{}}] {:3}%", std::string(static_cast<int>(kWidth * done / total), '='),
                     kWidth, static_cast<int>(100 * done / total));
}

Console::Console(const tutti::Communicator& world, bool is_output_taken)
    : world_(world),
      text_(is_output_taken ? stderr : stdout),
      has_bar_(world.is_main() && is_terminal(text_, world)) {}

Console::~Console() { draw(""); }

void Console::note(const std::string& text) {
  draw("");
  if (world_.is_main()) put(text_, text + '\n');
}

void Console::put_row(const std::string& row) {
  draw("");
  if (world_.is_main()) put(stdout, row + '\n');
}

bool Console::is_bar_due() const {
  return has_bar_ && (!bar_shows_ || Clock::now() >= next_drawing_);
}

void Console::draw_bar(const std::string& line) {
  next_drawing_ = Clock::now() + std::chrono::milliseconds(100);
  draw(line);
}

void Console::check_written() const {
  tutti::on_main(world_, [&] {
    if (!write_error_.empty()) throw std::runtime_error(write_error_);
  });
}

bool Console::has_lost_output() const { return tutti::any(world_, !write_error_.empty()); }

void Console::put(std::FILE* stream, const std::string& text) {
  if (std::fputs(text.c_str(), stream) >= 0 && std::fflush(stream) == 0) return;
  const int cause = errno;
  // Whoever closes the stream of notes does not want them.
  if (!write_error_.empty() || (cause == EBADF && stream == text_)) return;
  write_error_ = fmt::format("cannot write to standard {}: {}",
                             stream == stdout ? "output" : "error", std::strerror(cause));
}

/// Replaces the bar; an empty line removes it.
void Console::draw(const std::string& line) {
  if (line.empty() && !bar_shows_) return;
  put(text_, fmt::format("\r{}\x1B[K", line.substr(0, width_of(text_) - 1)));
  bar_shows_ = !line.empty();
}
