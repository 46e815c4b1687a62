#include "tests/backends/bare_job.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include <gtest/gtest.h>

#include "backends/net/address.h"
#include "core/base/wire.h"

namespace tutti::test {
namespace {

std::string read_all(int file) {
  std::string content(lseek(file, 0, SEEK_END), '\0');
  EXPECT_EQ(pread(file, content.data(), content.size(), 0), std::ssize(content));
  return content;
}

}  // namespace

std::shared_ptr<void> map_shared_page() {
  return {mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
          [](void* page) { munmap(page, 1); }};
}

Fork::Fork(const std::function<void()>& body)
    : report_(memfd_create("report", MFD_CLOEXEC)), log_(memfd_create("log", MFD_CLOEXEC)) {
  std::fflush(nullptr);
  id_ = fork();
  if (id_ < 0) throw std::runtime_error("cannot fork");
  if (id_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(log_, STDERR_FILENO);
  int status = 0;
  try {
    body();
  } catch (const Error& error) {
    const std::string report = detail::pack(Clock::now().time_since_epoch().count(), error);
    status = write(report_, report.data(), report.size()) > 0 ? 0 : 1;
  } catch (...) {
    status = 2;
  }
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : status);
}

Fork::~Fork() {
  if (!has_ended_) {
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }
  close(report_);
  close(log_);
}

bool Fork::is_running() const {
  siginfo_t ended{};
  waitid(P_PID, id_, &ended, WEXITED | WNOHANG | WNOWAIT);
  return ended.si_pid == 0;
}

void Fork::freeze() const {
  kill(id_, SIGSTOP);
  siginfo_t stopped{};
  EXPECT_EQ(waitid(P_PID, id_, &stopped, WSTOPPED), 0);
}

Outcome Fork::wait() {
  int status = 0;
  EXPECT_EQ(waitpid(id_, &status, 0), id_);
  has_ended_ = true;
  Outcome outcome{
      WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), {}, {}, read_all(log_)};
  if (const std::string report = read_all(report_); !report.empty()) {
    detail::WireReader reader(report);
    outcome.ended_at = Clock::time_point(Clock::duration(reader.next<Clock::rep>()));
    outcome.error = reader.next_error();
  }
  return outcome;
}

void Fork::expect_success() {
  const Outcome outcome = wait();
  EXPECT_EQ(outcome.status, 0) << outcome.log;
  EXPECT_FALSE(outcome.error) << outcome.error->what();
}

Outcome Fork::expect_error(ErrorKind kind, const std::vector<int>& ranks,
                           std::initializer_list<std::string_view> words) {
  Outcome outcome = wait();
  EXPECT_EQ(outcome.status, 0) << outcome.log;
  if (!outcome.error) {
    ADD_FAILURE() << "no error was thrown\n" << outcome.log;
    return outcome;
  }
  const std::string_view text = outcome.error->what();
  EXPECT_EQ(outcome.error->kind(), kind) << text;
  EXPECT_EQ(outcome.error->ranks(), ranks) << text;
  for (const std::string_view word : words)
    EXPECT_NE(text.find(word), text.npos) << '"' << word << "\" is not in: " << text;
  return outcome;
}

FreePort::FreePort() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const int yes = 1;
  setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  const detail::Address any_port = detail::Address::numeric("127.0.0.1", 0).value();
  EXPECT_EQ(bind(socket_, any_port.get(), any_port.size()), 0);
  number_ = detail::Address::local_end(socket_).port();
}

FreePort::~FreePort() { close(socket_); }

BareJob::BareJob(int size, InitOptions options, Placement placement)
    : options_(std::move(options)), placement_(std::move(placement)) {
  options_.size = size;
  options_.master_port = port();
  if (options_.master_address.empty()) options_.master_address = "127.0.0.1";
  if (!options_.timeout) options_.timeout = Seconds(60);
}

InitOptions BareJob::options_of(int rank) const {
  InitOptions options = options_;
  options.rank = rank;
  return options;
}

Fork& BareJob::start(int rank, const Body& body, const std::function<void(InitOptions&)>& prepare) {
  return forks_.emplace_back([&] {
    InitOptions options = options_of(rank);
    if (placement_.enter) placement_.enter(rank);
    if (prepare) prepare(options);
    Communicator world = init(options);
    EXPECT_EQ(world.size(), options_.size);
    if (placement_.enter) {
      EXPECT_EQ(world.backend(), placement_.backend);
    }
    body(world);
  });
}

void BareJob::start_all(const Body& body, const std::function<void(InitOptions&)>& prepare) {
  for (int rank = 0; rank < options_.size; ++rank) start(rank, body, prepare);
}

void BareJob::expect_success() {
  for (Fork& fork : forks_) fork.expect_success();
}

void sum_ranks(Communicator& world) {
  std::vector<int> values(200'000, world.rank() + 1);
  values.back() = 1;
  world.all_reduce(values);
  EXPECT_EQ(std::count(values.begin(), values.end() - 1, world.size() * (world.size() + 1) / 2),
            values.size() - 1);
  EXPECT_EQ(values.back(), world.size());
}

}  // namespace tutti::test
