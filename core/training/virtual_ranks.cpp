#include "core/training/virtual_ranks.h"

#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/comm/group.h"

namespace tutti::detail {

void check_virtual_ranks(int ranks, int processes) {
  if (ranks >= processes) return;
  refuse("{} virtual ranks are too few for {} processes. Give at least one for each.", ranks,
         processes);
}

std::shared_ptr<const int> default_virtual_ranks(const Communicator& group) {
  return Access::group(group)->default_virtual_ranks();
}

void forgo_virtual_ranks(const Communicator& group, std::string_view reason) {
  const int ranks = std::exchange(*Access::group(group)->default_virtual_ranks(), 0);
  if (ranks <= group.size() || !group.is_main()) return;
  log(LogLevel::Warning,
      fmt::format("{}. So the job goes on with a smaller global batch, from {} ranks instead of "
                  "{}. No sample is skipped, but the result will differ.",
                  reason, group.size(), ranks));
}

}  // namespace tutti::detail
