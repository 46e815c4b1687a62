#include "core/base/log.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <string>

#include "core/base/environment.h"
#include "core/base/fail.h"

namespace tutti::detail {
namespace {

constexpr std::array<std::string_view, 5> kNames = {"debug", "info", "warning", "error", "off"};

}  // namespace

Severity log_threshold(Severity fallback) {
  const auto text = env_text("TUTTI_LOG");
  if (!text) return fallback;
  for (std::size_t level = 0; level < kNames.size(); ++level) {
    if (*text == kNames[level]) return static_cast<Severity>(level);
  }
  fail(ErrorKind::Startup, "TUTTI_LOG is \"{}\". Set it to debug, info, warning, error or off.",
       *text);
}

void write_line(int descriptor, std::string_view text) {
  const std::string line = std::string(text) + '\n';
  sigset_t pipe_signal;
  sigset_t previous;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &previous);
  for (std::size_t done = 0; done < line.size();) {
    const ssize_t written = ::write(descriptor, line.data() + done, line.size() - done);
    if (written >= 0) {
      done += written;
    } else if (errno != EINTR) {
      const timespec no_wait{};
      if (errno == EPIPE) sigtimedwait(&pipe_signal, nullptr, &no_wait);
      break;
    }
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

void log(Severity severity, std::string_view message) {
  if (severity < log_threshold()) return;
  write_line(STDERR_FILENO,
             fmt::format("tutti: {}: {}", kNames[static_cast<int>(severity)], message));
}

}  // namespace tutti::detail
