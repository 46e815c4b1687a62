#include "examples/trainer/footprint.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "core/base/memory_limit.h"
#include "examples/trainer/job.h"

namespace {

/// Collective. The ranks that draw on the same memory as this one, itself included.
int ranks_sharing_memory(const tutti::Communicator& world) {
  std::ostringstream place;
  place << world.job().ranks[world.rank()].host << std::ifstream("/proc/self/cgroup").rdbuf();
  return static_cast<int>(std::ranges::count(world.all_gather_strings(place.str()), place.str()));
}

}  // namespace

double weights_and_gradients(const tutti::Communicator& world, tutti::nn::Shard shard,
                             double parameters, double largest_unit, bool trains) {
  using tutti::nn::Shard;
  const double slice = parameters / world.size();
  const double weights = shard == Shard::Full ? std::max(slice, largest_unit) : parameters;
  const double gradients = !trains ? 0 : shard == Shard::Full ? slice : parameters;
  const int sharers = ranks_sharing_memory(world);
  // This one limit does not count shared memory, where these may lie.
  if (world.size() > 1 && tutti::detail::memory_limit(sharers).source == "`ulimit -d`") {
    return shard == Shard::None ? weights : 0;
  }
  return weights + gradients;
}

void require_floats(const tutti::Communicator& world, double floats, std::string_view what,
                    std::string_view remedy) {
  const int sharers = ranks_sharing_memory(world);
  on_all(world,
         [&] { tutti::detail::require_memory(floats * sizeof(float), what, remedy, sharers); });
}
