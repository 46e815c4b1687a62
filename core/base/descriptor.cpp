#include "core/base/descriptor.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <unordered_set>

namespace tutti::detail {

std::atomic<unsigned> fork_depth = 0;

namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_set<int> open;
};

/// Never freed, so that descriptors in static objects can still be closed at exit.
Registry& registry() {
  static Registry* const instance = [] {
    pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                   [] {
                     for (const int number : registry().open) ::close(number);
                     registry().open.clear();
                     ++fork_depth;
                     registry().mutex.unlock();
                   });
    return new Registry;
  }();
  return *instance;
}

int above_standard_descriptors(int number) {
  if (number < 0 || number > STDERR_FILENO) return number;
  const int moved = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  ::close(number);
  return moved;
}

}  // namespace

void reserve_standard_descriptors() {
  while (true) {
    const int lowest = ::open("/", O_PATH | O_CLOEXEC);
    if (lowest > STDERR_FILENO) ::close(lowest);
    if (lowest < 0 || lowest > STDERR_FILENO) return;
  }
}

ProcessMark::ProcessMark() : depth_(fork_depth) {
  registry();  // Installs the handler that counts forks.
}

Descriptor::Descriptor(int number, OnFork on_fork)
    : number_(above_standard_descriptors(number)), on_fork_(on_fork) {
  if (number_ < 0 || on_fork == OnFork::Keep) return;
  const std::lock_guard lock(registry().mutex);
  registry().open.insert(number_);
}

Descriptor::~Descriptor() {
  if (number_ < 0 || (on_fork_ == OnFork::Close && owner_.is_inherited())) return;
  const std::lock_guard lock(registry().mutex);
  registry().open.erase(number_);
  ::close(number_);
}

}  // namespace tutti::detail
