#include "tools/run/guardian.h"

#include <dirent.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <vector>

#include "core/base/processes.h"
#include "core/base/threads.h"
#include "tools/run/pipe.h"

namespace tutti::run {
namespace {

/// The groups are gone, and their numbers may be given to strangers.
constexpr pid_t kForgetAll = 0;

[[noreturn]] void guard(int pipe) {
  // Out of the reach of whatever ends the launcher by its group or its name.
  ::setpgid(0, 0);
  ::prctl(PR_SET_NAME, "tutti-guard");
  sigset_t all;
  sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);

  std::vector<pid_t> groups;
  for (pid_t message = 0; ::read(pipe, &message, sizeof message) == sizeof message;) {
    if (message == kForgetAll) {
      groups.clear();
    } else {
      groups.push_back(message);
    }
  }
  for (const pid_t group : groups) ::kill(-group, SIGKILL);
  ::_exit(0);
}

std::vector<pid_t> children() {
  std::vector<pid_t> found;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir("/proc"), ::closedir);
  while (const dirent* entry = folder ? ::readdir(folder.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    pid_t process = 0;
    if (std::from_chars(name.data(), name.data() + name.size(), process).ec != std::errc())
      continue;
    if (detail::parent_of(process) == ::getpid()) found.push_back(process);
  }
  return found;
}

}  // namespace

Guardian::Guardian() : spared_(children()) {
  Pipe pipe = open_pipe();
  process_ = ::fork();
  if (process_ < 0) detail::fail_to_start("a process", errno);
  if (process_ == 0) {
    pipe.writer = {};
    guard(pipe.reader.get());
  }
  pipe_ = std::move(pipe.writer);
  spared_.push_back(process_);
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Guardian::~Guardian() {
  pipe_ = {};
  ::waitpid(process_, nullptr, 0);
}

void Guardian::tell(pid_t message) const {
  // If somebody killed the guardian, the job goes on without one.
  [[maybe_unused]] const ssize_t written = ::write(pipe_.get(), &message, sizeof message);
}

void Guardian::kill_descendants() const {
  // Each death hands that process's own children to the launcher.
  for (bool killed = true; killed;) {
    std::vector<pid_t> victims = children();
    for (const pid_t spared : spared_) std::erase(victims, spared);
    std::erase_if(victims, [](pid_t child) { return ::kill(child, SIGKILL) != 0; });
    for (const pid_t child : victims) ::waitpid(child, nullptr, 0);
    killed = !victims.empty();
  }
  tell(kForgetAll);
}

}  // namespace tutti::run
