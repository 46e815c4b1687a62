#include "tests/support/process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

#include "core/base/fail.h"

namespace tutti::test {
namespace {

/// A file rather than a pipe: it never fills up, and can be read again.
int open_capture() {
  const int file = ::memfd_create("output", MFD_CLOEXEC);
  if (file < 0 || ::fcntl(file, F_SETFL, O_APPEND) != 0) detail::fail_errno("capture output");
  return file;
}

std::string contents(int file) {
  std::string text;
  std::array<char, 65536> chunk{};
  while (true) {
    const ssize_t count = ::pread(file, chunk.data(), chunk.size(), text.size());
    if (count <= 0) return text;
    text.append(chunk.data(), count);
  }
}

}  // namespace

Process::Process(const std::vector<std::string>& command, const Variables& variables)
    : out_(open_capture()), err_(open_capture()) {
  std::vector<std::string> words = command;
  std::vector<char*> argv(words.size() + 1);
  for (std::size_t index = 0; index < words.size(); ++index) argv[index] = words[index].data();
  id_ = ::fork();
  if (id_ < 0) detail::fail_errno("start " + command[0]);
  if (id_ > 0) return;

  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  ::dup2(out_, STDOUT_FILENO);
  ::dup2(err_, STDERR_FILENO);
  for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
  ::execvp(argv[0], argv.data());
  std::perror(argv[0]);
  ::_exit(127);
}

Process::~Process() {
  if (!status_) {
    ::kill(id_, SIGKILL);
    ::waitpid(id_, nullptr, 0);
  }
  ::close(out_);
  ::close(err_);
}

std::string Process::out() const { return contents(out_); }
std::string Process::err() const { return contents(err_); }

Finished Process::wait() {
  if (int status = 0; !status_ && TEMP_FAILURE_RETRY(::waitpid(id_, &status, 0)) == id_) {
    status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  }
  return {status_.value(), out(), err()};
}

Finished run(const std::vector<std::string>& command, const Variables& variables) {
  return Process(command, variables).wait();
}

std::vector<pid_t> ranks_under(const Process& launcher, const std::string& name) {
  std::vector<pid_t> ranks;
  std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", launcher.id()));
  for (pid_t child = 0; children >> child;) {
    std::string program;
    std::ifstream(fmt::format("/proc/{}/comm", child)) >> program;
    if (program == name) ranks.push_back(child);
  }
  return ranks;
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

}  // namespace tutti::test
