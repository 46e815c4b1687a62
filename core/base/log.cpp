#include "core/base/log.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <new>
#include <string>

#include "core/base/environment.h"
#include "core/base/fail.h"

namespace tutti::detail {
namespace {

/// By `LogLevel`, and then the threshold that no level reaches.
constexpr std::array<std::string_view, 5> kNames = {"debug", "info", "warning", "error", "off"};

int write_without_sigpipe(int descriptor, std::string_view bytes) {
  sigset_t pipe_signal;
  sigset_t previous;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &previous);
  int failure = 0;
  for (std::size_t done = 0; done < bytes.size() && failure == 0;) {
    const ssize_t written = ::write(descriptor, bytes.data() + done, bytes.size() - done);
    if (written >= 0) {
      done += written;
    } else if (errno != EINTR) {
      failure = errno;
      const timespec no_wait{};
      if (failure == EPIPE) sigtimedwait(&pipe_signal, nullptr, &no_wait);
    }
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return failure;
}

}  // namespace

bool is_logged(LogLevel level) {
  const auto text = env_text("TUTTI_LOG");
  if (!text) return level >= LogLevel::Warning;
  for (int least = 0; least < std::ssize(kNames); ++least) {
    if (*text == kNames[least]) return static_cast<int>(level) >= least;
  }
  fail(ErrorKind::Startup, "TUTTI_LOG is \"{}\". Set it to debug, info, warning, error or off.",
       *text);
}

int write_line(int descriptor, std::string_view text) {
  return write_without_sigpipe(descriptor, std::string(text) + '\n');
}

void log(LogLevel level, std::string_view message) {
  if (!is_logged(level)) return;
  try {
    write_line(STDERR_FILENO,
               fmt::format("tutti: {}: {}", kNames[static_cast<int>(level)], message));
  } catch (const std::bad_alloc&) {
    for (const std::string_view piece : std::array<std::string_view, 3>{"tutti: ", message, "\n"}) {
      write_without_sigpipe(STDERR_FILENO, piece);
    }
  }
}

}  // namespace tutti::detail
