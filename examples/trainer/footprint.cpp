#include "examples/trainer/footprint.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "core/base/memory_limit.h"
#include "examples/trainer/job.h"

namespace {

int ranks_sharing_memory(const tutti::Communicator& world) {
  std::ostringstream place;
  place << world.job().ranks[world.rank()].host << std::ifstream("/proc/self/cgroup").rdbuf();
  return static_cast<int>(std::ranges::count(world.all_gather_strings(place.str()), place.str()));
}

}  // namespace

Footprint::Footprint(const tutti::Communicator& world)
    : world_(world), sharers_(ranks_sharing_memory(world)) {}

double Footprint::weights_and_gradients(tutti::nn::Shard shard, double parameters,
                                        double largest_unit, bool trains) const {
  using tutti::nn::Shard;
  const double slice = parameters / world_.size();
  const double weights = shard == Shard::Full ? std::max(slice, largest_unit) : parameters;
  const double gradients = !trains ? 0 : shard == Shard::Full ? slice : parameters;
  // This one limit does not count shared memory, where these may lie.
  if (world_.size() > 1 && tutti::detail::memory_limit(sharers_).source == "`ulimit -d`") {
    return shard == Shard::None ? weights : 0;
  }
  return weights + gradients;
}

void Footprint::require(double floats, std::string_view what, std::string_view remedy) const {
  on_all(world_,
         [&] { tutti::detail::require_memory(floats * sizeof(float), what, remedy, sharers_); });
}
