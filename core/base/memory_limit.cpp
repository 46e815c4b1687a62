#include "core/base/memory_limit.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <optional>
#include <string>

#include "core/base/cgroup.h"
#include "core/base/fail.h"

namespace tutti::detail {
namespace {

std::string memory_text(double bytes) {
  constexpr double kMiB = 1 << 20;
  constexpr double kGiB = 1 << 30;
  return bytes < kGiB ? fmt::format("{:.0f} MiB", bytes / kMiB)
                      : fmt::format("{:.1f} GiB", bytes / kGiB);
}

std::optional<std::uint64_t> cgroup_memory(std::uint64_t swap) {
  const auto limit_in = [](const char* file) { return cgroup_limit("memory", file); };
  if (const auto memory = limit_in("memory.max")) {
    return *memory + std::min(swap, limit_in("memory.swap.max").value_or(swap));
  }
  if (const auto memory = limit_in("memory.limit_in_bytes")) {
    const std::uint64_t both = *memory + swap;
    return std::min(both, limit_in("memory.memsw.limit_in_bytes").value_or(both));
  }
  return std::nullopt;
}

}  // namespace

MemoryLimit memory_limit(int processes) {
  struct sysinfo machine{};
  if (sysinfo(&machine) != 0) fail_errno("find out how much memory this machine has");
  const std::uint64_t swap = std::uint64_t{machine.totalswap} * machine.mem_unit;
  const std::uint64_t memory = std::uint64_t{machine.totalram} * machine.mem_unit;

  MemoryLimit lowest{(memory + swap) / processes, "this machine"};
  const auto lower_to = [&](std::uint64_t bytes, std::string_view source) {
    if (bytes < lowest.bytes) lowest = {bytes, source};
  };
  if (const auto bytes = cgroup_memory(swap)) {
    lower_to(*bytes / processes, "the memory limit of this container or job (its cgroup)");
  }
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) == 0) lower_to(limit.rlim_cur, "`ulimit -v`");
  if (getrlimit(RLIMIT_DATA, &limit) == 0) lower_to(limit.rlim_cur, "`ulimit -d`");
  return lowest;
}

void require_memory(double bytes, std::string_view what, std::string_view remedy, int processes) {
  const MemoryLimit limit = memory_limit(processes);
  const auto allowed = static_cast<double>(limit.bytes);
  if (bytes <= allowed) return;
  const bool is_shared = processes > 1;
  fail(ErrorKind::Unavailable, "{} needs {} of memory{}, but {} allows {}{}. {}", what,
       memory_text(bytes), is_shared ? fmt::format(" on each of {} ranks", processes) : "",
       limit.source, memory_text(allowed), is_shared ? " for each" : "", remedy);
}

}  // namespace tutti::detail
