#include "core/base/threads.h"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>
#include <system_error>

#include "core/base/arithmetic.h"
#include "core/base/cgroup.h"
#include "core/base/fail.h"

namespace tutti::detail {
namespace {

std::atomic<int> assigned_share = 0;

/// Blocks this thread's signals for a scope; a thread started there inherits the mask.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

/// A stack that cannot be mapped gives the same `errno` as one thread too many, so try to map one.
void require_room_for_stack(std::string_view thread) {
  pthread_attr_t defaults;
  pthread_attr_init(&defaults);
  std::size_t bytes = 0;
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  const std::size_t with_guard = bytes + (64 << 10);
  void* stack =
      mmap(nullptr, with_guard, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED) {
    fail(ErrorKind::Unavailable,
         "cannot start {}: out of memory for its stack of {} MiB. Raise `ulimit -v` or "
         "`ulimit -d`, or make stacks smaller with `ulimit -s`.",
         thread, divide_up<std::size_t>(bytes, 1 << 20));
  }
  munmap(stack, with_guard);
}

}  // namespace

std::thread start_thread(const char* name, std::function<void()> function) try {
  const SignalsBlocked blocked;
  std::thread thread(std::move(function));
  pthread_setname_np(thread.native_handle(), name);
  return thread;
} catch (const std::system_error& error) {
  const std::string thread = fmt::format("the thread {}", name);
  require_room_for_stack(thread);
  fail_to_start(thread, error.code().value());
}

void ask_for_short_time_slices() {
  constexpr std::uint64_t kShortSliceNs = 300'000;
  constexpr std::uint64_t kResetOnFork = 1;  // SCHED_FLAG_RESET_ON_FORK
  // The kernel's sched_attr, which glibc declares only from 2.41 on.
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t slice_ns, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  // Older kernels give a slice of 0.
  if (attributes.policy != SCHED_OTHER || attributes.slice_ns <= kShortSliceNs) return;
  attributes.slice_ns = kShortSliceNs;
  // With a negative nice value, the flag would take that from the thread's children too.
  if (attributes.nice >= 0) attributes.flags |= kResetOnFork;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void fail_to_start(std::string_view what, int code) {
  if (code == ENOMEM) {
    fail(ErrorKind::Unavailable, "cannot start {}: out of memory. Free some, or use fewer ranks.",
         what);
  }
  if (code != EAGAIN) {
    fail(ErrorKind::System, "cannot start {}: {}", what, std::generic_category().message(code));
  }
  std::string limits;
  if (const auto most = cgroup_limit("pids", "pids.max")) {
    limits += fmt::format("this container or job may have {} (its cgroup's pids.max), and ", *most);
  }
  rlimit user{};
  getrlimit(RLIMIT_NPROC, &user);
  limits += user.rlim_cur == RLIM_INFINITY
                ? "the machine as many as kernel.threads-max and kernel.pid_max allow"
                : fmt::format("this user may have {} (`ulimit -u`)", user.rlim_cur);
  fail(ErrorKind::Unavailable,
       "cannot start {}: there are too many processes and threads; {}. Raise the limit, or use "
       "fewer ranks or workers.",
       what, limits);
}

std::vector<int> allowed_cores() {
  cpu_set_t mask;
  const bool known = sched_getaffinity(0, sizeof mask, &mask) == 0;
  const int limit = known ? CPU_SETSIZE : std::max(1U, std::thread::hardware_concurrency());
  std::vector<int> cores;
  for (int core = 0; core < limit; ++core) {
    if (!known || CPU_ISSET(core, &mask)) cores.push_back(core);
  }
  return cores;
}

int core_quota() {
  long cores = std::numeric_limits<int>::max();
  for (const std::filesystem::path& folder : cgroup_folders("cpu")) {
    long quota = 0;
    long period = 0;
    std::ifstream(folder / "cpu.max") >> quota >> period;  // Version 2. "max" reads as 0.
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, divide_up(quota, period));
  }
  return static_cast<int>(cores);
}

int core_share() {
  if (const int share = assigned_share.load(std::memory_order_relaxed)) return share;
  static const int alone = std::min(static_cast<int>(allowed_cores().size()), core_quota());
  return alone;
}

void set_core_share(int cores) { assigned_share = std::max(1, cores); }

}  // namespace tutti::detail
