#include "backends/net/open_files.h"

#include <dirent.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "core/base/fail.h"

namespace tutti::detail {
namespace {

/// For the program's own files. Raising the limit further would endanger one that uses `select`.
constexpr rlim_t kSpareFiles = 256;

/// 0 without /proc. At the limit there is no descriptor left to count with.
rlim_t count_open_files(rlim_t limit) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc/self/fd"), closedir);
  if (!folder) return errno == EMFILE ? limit : 0;
  rlim_t count = 0;
  while (const dirent* entry = readdir(folder.get())) count += entry->d_name[0] != '.';
  return count - 1;  // Less the folder's own.
}

rlimit limit_on_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) fail_errno("read the limit on open files");
  return limit;
}

void raise_soft_limit(rlimit limit, rlim_t needed) {
  const rlim_t wanted = std::min(needed + kSpareFiles, limit.rlim_max);
  if (wanted <= limit.rlim_cur) return;
  limit.rlim_cur = wanted;
  // If a sandbox forbids it, the spare ones may be all that is missing.
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

void make_room_for_files(std::size_t count, std::string_view who) {
  const rlimit limit = limit_on_files();
  const rlim_t needed = count_open_files(limit.rlim_cur) + count;
  if (needed > limit.rlim_max) {
    fail(ErrorKind::System,
         "{} needs at least {} open files, but the hard limit is {}. Raise it with `ulimit -n` as "
         "root or in the container's or scheduler's settings, or use fewer ranks.",
         who, needed, limit.rlim_max);
  }
  raise_soft_limit(limit, needed);
}

/// A new descriptor has the lowest free number, so all below it are in use.
void keep_room_above(const Descriptor& opened) {
  if (opened) raise_soft_limit(limit_on_files(), opened.get() + 1);
}

std::size_t most_open_files() { return limit_on_files().rlim_max; }

}  // namespace tutti::detail
