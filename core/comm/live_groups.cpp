#include "core/comm/live_groups.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "core/comm/group.h"

namespace tutti::detail {
namespace {

struct LiveGroups {
  ProcessMark process;
  std::mutex mutex;
  std::vector<Group*> all;
  std::atomic<bool> has_several = false;
  LiveGroups* parents = nullptr;  ///< Keeps a leak checker from reporting it.
};

/// Never freed, since a communicator may be a static object. A forked child starts a new list.
LiveGroups& live_groups() {
  static std::atomic<LiveGroups*> current = new LiveGroups;
  LiveGroups* seen = current.load(std::memory_order_acquire);
  if (!seen->process.is_inherited()) return *seen;
  auto fresh = std::make_unique<LiveGroups>();
  fresh->parents = seen;
  return current.compare_exchange_strong(seen, fresh.get()) ? *fresh.release() : *seen;
}

}  // namespace

void add_live_group(Group& group) {
  LiveGroups& groups = live_groups();
  const std::lock_guard lock(groups.mutex);
  groups.all.push_back(&group);
  groups.has_several = groups.all.size() > 1;
}

void remove_live_group(Group& group) {
  LiveGroups& groups = live_groups();
  const std::lock_guard lock(groups.mutex);
  std::erase(groups.all, &group);
  groups.has_several = groups.all.size() > 1;
}

bool advance_other_groups(const Group& waiting) {
  LiveGroups& groups = live_groups();
  if (!groups.has_several.load(std::memory_order_relaxed)) return false;
  const std::unique_lock lock(groups.mutex, std::try_to_lock);
  if (!lock) return false;
  bool has_moved = false;
  for (Group* group : groups.all) {
    if (group != &waiting && group->accepts_help()) has_moved |= group->try_advance();
  }
  return has_moved;
}

void halt_all_groups() {
  LiveGroups& groups = live_groups();
  const std::lock_guard lock(groups.mutex);
  for (Group* group : groups.all) group->halt();
}

void halt_all_groups_at_exit() {
  // `exit` destroys its own thread's objects first. Other threads' end says nothing about an exit.
  struct Sentinel {
    ~Sentinel() {
      if (gettid() == getpid()) halt_all_groups();
    }
  };
  thread_local const Sentinel sentinel;
  [[maybe_unused]] static const int for_other_threads = std::atexit(halt_all_groups);
}

}  // namespace tutti::detail
