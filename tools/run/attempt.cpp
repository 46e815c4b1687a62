#include "tools/run/attempt.h"

#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "core/base/threads.h"
#include "tools/run/pipe.h"

namespace tutti::run {
namespace {

using namespace std::chrono_literals;
using detail::Descriptor;

/// After a failure the other ranks notice it and say so themselves, if they are left the time.
constexpr auto kTimeToReport = 1s;
/// A broken job cannot save, so it does not get the whole grace.
constexpr Seconds kGraceAfterFailure = 3s;
constexpr auto kTimeToFlush = 2s;

std::vector<char*> as_pointers(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::transform(texts.begin(), texts.end(), pointers.begin(),
                 [](std::string& text) { return text.data(); });
  return pointers;
}

/// Outside the foreground group, reading the controlling terminal would stop a rank.
void leave_controlling_terminal() {
  const int terminal = ::open("/dev/tty", O_RDONLY | O_CLOEXEC);
  if (terminal >= 0) ::ioctl(terminal, TIOCNOTTY);
}

}  // namespace

Attempt::Attempt(const Job& job, int restarts)
    : job_(job), first_restarts_(restarts), restarts_(restarts) {
  if (job.options.min_ranks > 0) crew_.emplace(job.options);
  try {
    for (int rank = 0; rank < job.options.ranks && !outcome_.failed(); ++rank) {
      start_rank(rank);
    }
    output_.start();
  } catch (const Error& error) {
    // The ranks that did start would only wait for the others, and fail at the same limit.
    job_.guardian.kill_descendants();
    running_.clear();
    fail({1, detail::cause_of(error), true});
  }
}

Attempt::~Attempt() {
  if (is_running()) job_.guardian.kill_descendants();
}

void Attempt::start_rank(int local_rank) {
  const int rank = job_.environment.rank_of(local_rank);
  const std::string prefix = job_.options.prefix ? fmt::format("[{}] ", rank) : "";
  const Descriptor out = output_.add_stream(STDOUT_FILENO, prefix);
  const Descriptor err = output_.add_stream(STDERR_FILENO, prefix);
  std::vector<std::string> command = job_.options.command;
  std::vector<std::string> variables = job_.environment.variables(
      local_rank, restarts_, crew_ ? crew_->enrol(rank) : std::map<std::string, std::string>());
  const std::vector<char*> argv = as_pointers(command);
  const std::vector<char*> envp = as_pointers(variables);
  Pipe exec_error = open_pipe();

  const pid_t launcher = ::getpid();
  const pid_t process = ::fork();
  if (process < 0) {
    const int code = errno;
    detail::fail_to_start(fmt::format("rank {}", rank), code);
  }
  if (process == 0) {
    // A group, not a session: the scheduler would stop treating ranks that yield as one another's.
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != launcher) ::_exit(1);
    job_.guardian.watch(::getpid());
    leave_controlling_terminal();
    if (rank != 0) ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    ::dup2(out.get(), STDOUT_FILENO);
    ::dup2(err.get(), STDERR_FILENO);
    job_.signals.restore();
    ::execvpe(argv[0], argv.data(), envp.data());
    const int code = errno;
    ::_exit(::write(exec_error.writer.get(), &code, sizeof code) > 0 ? 127 : 1);
  }
  running_[process] = rank;
  groups_.push_back(process);

  exec_error.writer = {};
  int code = 0;
  if (::read(exec_error.reader.get(), &code, sizeof code) > 0) {
    const bool is_here = code == ENOENT && command[0].find('/') == std::string::npos &&
                         ::access(command[0].c_str(), X_OK) == 0;
    fail({code == ENOENT ? 127 : 126,
          fmt::format("cannot run {}: {}{}", command[0], std::generic_category().message(code),
                      is_here ? ". Write ./" + command[0] : ""),
          true});
  }
}

void Attempt::advance() {
  if (const auto signal = job_.signals.wait(100ms)) handle(*signal);
  while (reap(-1)) {
  }
  if (crew_ && !outcome_.failed()) tend_crew();
  const auto now = Clock::now();
  if (terminate_at_ && now >= *terminate_at_) {
    ask_to_stop(SIGTERM, std::min(job_.options.grace, kGraceAfterFailure));
  }
  if (kill_at_ && now >= *kill_at_) signal_ranks(SIGKILL);
  forgo_restart_if_unread();
}

void Attempt::forgo_restart_if_unread() {
  if (!outcome_.failed() || outcome_.is_final || job_.options.max_restarts == 0) return;
  if (!has_reader_left()) return;
  outcome_.is_final = true;
  outcome_.cause += "; not restarting, since the reader of the output has left";
}

void Attempt::handle(const siginfo_t& signal) {
  const int number = signal.si_signo;
  if (number == SIGCHLD) {
    // Of several deaths the signal tells of the first, while waitpid goes by the order of birth.
    reap(signal.si_pid);
  } else if (number == SIGTSTP) {
    signal_ranks(SIGSTOP);
    ::raise(SIGSTOP);
    signal_ranks(SIGCONT);
  } else if (!is_stop_request(number)) {
    for (const auto& [process, rank] : running_) {
      // A newcomer has no handler yet, and would die of it.
      if (!crew_ || !crew_->is_newcomer(rank)) ::kill(-process, number);
    }
  } else if (!interrupted_) {
    interrupted_ = true;
    fail({128 + number, "stopped by " + describe_signal(number), true});
    ask_to_stop(number, job_.options.grace);
  } else if (number == SIGINT && signal.si_code == SI_KERNEL) {
    // Only a second Ctrl-C is impatience: `timeout` and Slurm send one request twice.
    kill_at_ = Clock::now();
  }
}

bool Attempt::reap(pid_t process) {
  int status = 0;
  process = ::waitpid(process, &status, WNOHANG);
  if (process <= 0) return false;
  const auto ended = running_.extract(process);
  if (ended.empty()) return true;

  const int rank = ended.mapped();
  Outcome outcome{WEXITSTATUS(status),
                  fmt::format("rank {} exited with code {}", rank, WEXITSTATUS(status))};
  if (WIFSIGNALED(status)) {
    outcome = {128 + WTERMSIG(status),
               fmt::format("rank {} was killed by {}", rank, describe_signal(WTERMSIG(status)))};
  }
  if (crew_ && !outcome_.failed() && get_over(process, rank, status, outcome)) return true;
  outcome.is_final = crew_.has_value();
  if (status == 0) return true;
  // A killed rank's sockets close before it can be reaped, so a survivor may end first. Survivors
  // end by an exit code, or by the SIGABRT of an uncaught exception.
  const bool may_be_survivor = !WIFSIGNALED(status) || WTERMSIG(status) == SIGABRT;
  if (!outcome_.failed() || (cause_is_doubtful_ && !may_be_survivor)) {
    fail(outcome);
    outcome_ = outcome;
    cause_is_doubtful_ = may_be_survivor;
  }
  return true;
}

bool Attempt::get_over(pid_t process, int rank, int status, const Outcome& outcome) {
  const Crew::Exit exit = crew_->judge(rank, status);
  if (exit == Crew::Exit::Fault) return false;
  if (exit == Crew::Exit::FalseStart && status != 0) fail(outcome);
  if (exit == Crew::Exit::Harmless || outcome_.failed()) return true;
  ::kill(-process, SIGKILL);  // The program under a wrapper script would keep its place.
  last_loss_ = {std::max(outcome.code, 1), outcome.cause};
  const int most = job_.options.max_restarts;
  if (exit == Crew::Exit::InVain || crew_->has_finished() || restarts_ == most) {
    if (is_running() || crew_->has_finished()) report(outcome.cause + "; not replacing it");
  } else if (!crew_->is_orphaned()) {
    report(fmt::format("{}; replacing it ({} of {})", outcome.cause, ++restarts_, most));
    try {
      start_rank(rank - job_.environment.rank_of(0));
    } catch (const Error& error) {
      fail({1, detail::cause_of(error), true});
    }
  }
  return true;
}

void Attempt::tend_crew() {
  const std::vector<int> strays = crew_->review(restarts_ < job_.options.max_restarts);
  for (const auto& [process, rank] : running_) {
    if (std::ranges::binary_search(strays, rank)) ::kill(-process, SIGKILL);
  }
  if (crew_->is_orphaned() || crew_->is_too_small() || (!is_running() && !crew_->has_finished())) {
    last_loss_.is_final = !crew_->is_orphaned();
    // Replacements that found nothing to join do not count against a restart of all.
    restarts_ = std::max(first_restarts_, restarts_ - crew_->count_unplaced());
    fail(last_loss_);
    kill_at_ = Clock::now();  // They hold no state.
  }
}

void Attempt::fail(const Outcome& outcome) {
  outcome_.is_final |= outcome.is_final;
  if (outcome_.failed()) return;
  outcome_ = outcome;
  if (crew_) crew_->announce(detail::Relief::NoneWillCome);  // Ranks that wait for more then save.
  terminate_at_ = Clock::now() + kTimeToReport;
}

void Attempt::ask_to_stop(int signal, Seconds grace) {
  cause_is_doubtful_ = false;
  terminate_at_.reset();
  if (!kill_at_) kill_at_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(grace);
  signal_ranks(signal);
  signal_ranks(SIGCONT);
}

void Attempt::signal_ranks(int signal) const {
  for (const auto& [process, rank] : running_) ::kill(-process, signal);
}

void Attempt::finish() {
  // A wrapper script dies of the signal at once, while the program under it is still saving.
  const auto has_members = [](pid_t group) { return ::kill(-group, 0) == 0; };
  while (interrupted_ && Clock::now() < *kill_at_ &&
         std::any_of(groups_.begin(), groups_.end(), has_members)) {
    advance();
  }
  job_.guardian.kill_descendants();

  const auto deadline = Clock::now() + kTimeToFlush;
  while (!output_.wait_briefly()) {
    advance();
    // The reader has stalled, and the thread that writes to it cannot be joined.
    if (interrupted_ && Clock::now() > deadline) ::_exit(outcome_.code);
  }
  if (!output_.failure().empty() && !outcome_.failed()) fail({1, output_.failure(), true});
  forgo_restart_if_unread();
}

}  // namespace tutti::run
