#include "core/comm/live_engines.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "core/comm/progress_engine.h"

namespace tutti::detail {
namespace {

struct LiveEngines {
  ProcessMark process;
  std::mutex mutex;
  std::vector<ProgressEngine*> all;
  std::atomic<bool> has_several = false;
  LiveEngines* parents = nullptr;  ///< Keeps a leak checker from reporting it.
};

/// Never freed, since a communicator may be a static object. A forked child starts a new list.
LiveEngines& live_engines() {
  static std::atomic<LiveEngines*> current = new LiveEngines;
  LiveEngines* seen = current.load(std::memory_order_acquire);
  if (!seen->process.is_inherited()) return *seen;
  auto fresh = std::make_unique<LiveEngines>();
  fresh->parents = seen;
  return current.compare_exchange_strong(seen, fresh.get()) ? *fresh.release() : *seen;
}

}  // namespace

void add_live_engine(ProgressEngine& engine) {
  LiveEngines& engines = live_engines();
  const std::lock_guard lock(engines.mutex);
  engines.all.push_back(&engine);
  engines.has_several = engines.all.size() > 1;
}

void remove_live_engine(ProgressEngine& engine) {
  LiveEngines& engines = live_engines();
  const std::lock_guard lock(engines.mutex);
  std::erase(engines.all, &engine);
  engines.has_several = engines.all.size() > 1;
}

bool help_other_engines(const ProgressEngine& waiting) {
  LiveEngines& engines = live_engines();
  if (!engines.has_several.load(std::memory_order_relaxed)) return false;
  const std::unique_lock lock(engines.mutex, std::try_to_lock);
  if (!lock) return false;
  bool has_moved = false;
  for (ProgressEngine* engine : engines.all) {
    if (engine != &waiting) has_moved |= engine->help();
  }
  return has_moved;
}

void for_device_paths(const Job& job, void (DevicePath::*action)()) {
  LiveEngines& engines = live_engines();
  const std::lock_guard lock(engines.mutex);
  for (const ProgressEngine* engine : engines.all) {
    if (DevicePath* path = engine->device_path_in(job)) (path->*action)();
  }
}

void halt_all_engines() {
  LiveEngines& engines = live_engines();
  const std::lock_guard lock(engines.mutex);
  for (ProgressEngine* engine : engines.all) engine->halt();
}

void halt_all_engines_at_exit() {
  // `exit` destroys its own thread's objects first. Other threads' end says nothing about an exit.
  struct Sentinel {
    ~Sentinel() {
      if (gettid() == getpid()) halt_all_engines();
    }
  };
  thread_local const Sentinel sentinel;
  [[maybe_unused]] static const int for_other_threads = std::atexit(halt_all_engines);
}

}  // namespace tutti::detail
