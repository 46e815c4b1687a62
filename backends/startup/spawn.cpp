#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <deque>
#include <iostream>
#include <optional>

#include <tutti/comm.h>

#include "backends/net/crypto.h"
#include "backends/net/open_files.h"
#include "backends/net/socket.h"
#include "backends/startup/start.h"
#include "core/base/fail.h"
#include "core/base/threads.h"
#include "core/base/wire.h"
#include "core/comm/live_engines.h"
#include "core/control/control_plane.h"

namespace tutti {
namespace detail {
namespace {

/// After a failure, the other ranks get this long to end by themselves.
constexpr Seconds kTimeToUnwind(5);

void flush_output() {
  std::cout.flush();
  std::clog.flush();
  std::fflush(nullptr);
}

Error error_in_flight(int rank) {
  try {
    throw;
  } catch (const Error& error) {
    return {error.kind(), error.what(), error.ranks().empty() ? std::vector{rank} : error.ranks()};
  } catch (...) {
    return {ErrorKind::Aborted, fmt::format("rank {} threw: {}", rank, current_cause()), {rank}};
  }
}

/// A child reports its failure while it still holds its communicator, and so before the others fail
/// for its absence. An empty report is a success: the program may reap children before `spawn` can.
[[noreturn]] void run_rank(const Launch& launch, const InitOptions& options,
                           const std::function<void(Communicator&)>& function, const Link& parent) {
  {
    std::optional<Communicator> world;
    std::string report;
    try {
      world = start_job(launch, options);
      Communicator handle = *world;
      function(handle);
    } catch (...) {
      report = pack(Clock::now().time_since_epoch().count(), error_in_flight(launch.rank));
    }
    Deadline deadline(kTimeToUnwind);
    send_all(parent, pack(report), deadline);
  }
  halt_all_engines();
  ControlPlane::leave_all_jobs();
  flush_output();
  _exit(0);  // This process is spawn's own: the program's exit handlers are not for it.
}

std::string describe_end(std::optional<int> status) {
  if (!status) return "ended before its function returned";
  if (!WIFSIGNALED(*status)) return fmt::format("exited with status {}", WEXITSTATUS(*status));
  return fmt::format("was killed by signal {} ({})", WTERMSIG(*status),
                     strsignal(WTERMSIG(*status)));
}

class Child {
 public:
  Child(const Launch& launch, const InitOptions& options,
        const std::function<void(Communicator&)>& function)
      : rank_(launch.rank) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      fail_errno("create a socket pair");
    report_ = Link(Descriptor(ends[0]));
    const pid_t parent = getpid();
    process_ = fork();
    const int code = errno;
    const Link childs_end{Descriptor(ends[1])};
    if (process_ < 0) fail_to_start(fmt::format("rank {}", rank_), code);
    if (process_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    run_rank(launch, options, function, childs_end);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (!report_) return;
    kill(process_, SIGKILL);
    reap();
  }

  /// Empty once the child has ended.
  const Link& link() const { return report_; }
  const std::optional<Error>& failure() const { return failure_; }
  Clock::rep failed_at() const { return failed_at_; }

  void read_report() {
    Deadline deadline(kTimeToUnwind);
    if (const auto message = receive_text(report_, FrameBuffer::kLargestFrame, deadline)) {
      has_reported_ = true;
      if (message->empty()) return;
      WireReader reader(*message);
      reader.get(failed_at_);
      failure_ = reader.next_error();
      return;
    }
    report_ = {};
    const std::optional<int> status = reap();
    if (failure_ || (status ? *status == 0 : has_reported_)) return;
    failure_ =
        Error(ErrorKind::RankLost, fmt::format("rank {} {}", rank_, describe_end(status)), {rank_});
  }

 private:
  /// Nothing if the program has reaped it, or ignores SIGCHLD.
  std::optional<int> reap() const {
    int status = 0;
    while (waitpid(process_, &status, 0) < 0) {
      if (errno != EINTR) return std::nullopt;
    }
    return status;
  }

  int rank_;
  pid_t process_ = -1;
  Link report_;
  bool has_reported_ = false;
  std::optional<Error> failure_;
  Clock::rep failed_at_ = 0;  ///< A death counts as earliest: no other rank's failure causes one.
};

}  // namespace
}  // namespace detail

void spawn(int size, const std::function<void(Communicator&)>& function,
           const InitOptions& options) {
  using namespace detail;
  if (size < 1) refuse("cannot spawn {} ranks. Ask for at least 1.", size);
  Launch launch{.launcher = "spawn",
                .size = size,
                .meeting = size == 1 ? Meeting::Alone : Meeting::LocalSocket,
                .job_id = random_bytes(32),
                .is_one_host = true};
  reserve_standard_descriptors();
  flush_output();  // Or each child would print what is buffered again.
  make_room_for_files(size, fmt::format("spawning {} ranks", size));
  std::deque<Child> children;
  for (; launch.rank < size; ++launch.rank) children.emplace_back(launch, options, function);

  const Child* first_to_fail = nullptr;
  Deadline deadline(Seconds::max());
  const auto is_running = [](const Child& child) { return static_cast<bool>(child.link()); };
  while (std::any_of(children.begin(), children.end(), is_running)) {
    std::vector<pollfd> watched;
    watched.reserve(size);
    for (const Child& child : children) watched.push_back(child.link().watch(POLLIN));
    if (!deadline.await(watched)) break;
    for (int rank = 0; rank < size; ++rank) {
      Child& child = children[rank];
      if (watched[rank].revents != 0) child.read_report();
      if (!child.failure()) continue;
      if (first_to_fail == nullptr) deadline = Deadline(kTimeToUnwind);
      if (first_to_fail == nullptr || child.failed_at() < first_to_fail->failed_at())
        first_to_fail = &child;
    }
  }
  if (first_to_fail == nullptr) return;
  // A rank's unwinding may fail the others before its own report, which has the real cause.
  const Error& first = *first_to_fail->failure();
  const int blamed = first.ranks().size() == 1 ? first.ranks().front() : -1;
  const bool is_hearsay = blamed >= 0 && blamed < size && children[blamed].failure();
  throw Error(is_hearsay ? *children[blamed].failure() : first);
}

}  // namespace tutti
