// Which process stands for which virtual ranks.
#pragma once

#include <algorithm>
#include <memory>
#include <string_view>

#include <tutti/comm.h>

#include "core/base/internal.h"

namespace tutti::detail {

/// Consecutive virtual ranks.
struct Block {
  int first = 0;
  int count = 1;

  int end() const { return first + count; }
};

/// Where `processes` does not divide `ranks`, the first processes take one more.
inline Block block_of(int process, int processes, int ranks) {
  const int longer = ranks % processes;
  return {process * (ranks / processes) + std::min(process, longer),
          ranks / processes + (process < longer ? 1 : 0)};
}

/// Refuses a count that would leave a process without one.
TUTTI_INTERNAL void check_virtual_ranks(int ranks, int processes);

/// What the option `virtual_ranks` means on `group` where it is 0: the full size of an elastic job,
/// and otherwise none, which is 0. It changes if the group forgoes them.
TUTTI_INTERNAL std::shared_ptr<const int> default_virtual_ranks(const Communicator& group);
/// For a model that cannot have the default. `reason` is a sentence, without its full stop.
TUTTI_INTERNAL void forgo_virtual_ranks(const Communicator& group, std::string_view reason);

}  // namespace tutti::detail
