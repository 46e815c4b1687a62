#include "tools/run/signals.h"

#include <cstring>

#include <fmt/core.h>

namespace tutti::run {
namespace {

bool is_ignored(int signal) {
  struct sigaction action{};
  ::sigaction(signal, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

}  // namespace

Signals::Signals() {
  // An inherited SIG_IGN would discard the ranks' exit codes.
  std::signal(SIGCHLD, SIG_DFL);
  sigemptyset(&awaited_);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGQUIT, SIGTSTP, SIGUSR1, SIGUSR2}) {
    sigaddset(&awaited_, signal);
  }
  if (!is_ignored(SIGHUP)) sigaddset(&awaited_, SIGHUP);  // nohup
  sigset_t blocked = awaited_;
  sigaddset(&blocked, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &blocked, &original_);
}

std::optional<siginfo_t> Signals::wait(std::chrono::milliseconds limit) const {
  const timespec timeout{limit.count() / 1000, limit.count() % 1000 * 1000000};
  siginfo_t info{};
  if (::sigtimedwait(&awaited_, &info, &timeout) < 0) return std::nullopt;
  return info;
}

void Signals::restore() const {
  // Shells start background jobs deaf to SIGINT, but a rank must hear the one that we pass on.
  for (const int signal : {SIGINT, SIGQUIT, SIGTERM}) std::signal(signal, SIG_DFL);
  // Telling a dead guardian leaves a SIGPIPE pending. Ignoring it discards it.
  std::signal(SIGPIPE, std::signal(SIGPIPE, SIG_IGN));
  ::sigprocmask(SIG_SETMASK, &original_, nullptr);
}

bool is_stop_request(int signal) {
  return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;
}

std::string describe_signal(int signal) {
  const char* name = ::sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{} (signal {})", name, signal)
                         : fmt::format("signal {}", signal);
}

}  // namespace tutti::run
