#include "core/training/tags.h"

#include <atomic>

namespace tutti::detail {

std::uint64_t reserve_tags(const Communicator& group, CallSite site) {
  static std::atomic<std::uint64_t> next = 0;
  std::uint64_t first = next.fetch_add(1'000'000);
  if (group.size() > 1) group.broadcast({&first, 1}, 0, {.site = site});
  return first;
}

}  // namespace tutti::detail
