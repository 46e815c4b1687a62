#include "core/base/threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <limits>

#include "core/base/arithmetic.h"
#include "core/base/cgroup.h"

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

}  // namespace

std::thread start_thread(const char* name, std::function<void()> function) {
  const SignalsBlocked blocked;
  std::thread thread(std::move(function));
  pthread_setname_np(thread.native_handle(), name);
  return thread;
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
