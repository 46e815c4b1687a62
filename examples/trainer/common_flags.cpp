#include "examples/trainer/common_flags.h"

#include <algorithm>
#include <filesystem>

#include <fmt/core.h>

namespace nn = tutti::nn;
using tutti::Communicator;
using tutti::Device;

bool same_file(const std::string& first, const std::string& second) {
  std::error_code error;
  const auto resolve = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  };
  return !first.empty() && !second.empty() && resolve(first) == resolve(second) && !error;
}

std::string describe_ranks(const CommonFlags& flags, int world_size) {
  const int ranks = flags.virtual_ranks > 0 ? flags.virtual_ranks : world_size;
  return fmt::format(" on {} rank{}", ranks, ranks == 1 ? "" : "s");
}

Device choose_device(const Communicator& world, const CommonFlags& flags) {
  if (flags.device == "cpu") return Device::cpu();
  // Where there is no GPU, the first use of one says what is missing.
  return flags.device == "cuda" ? Device::cuda(world.device().index) : world.device();
}

nn::Shard choose_shard(const Communicator& world, const CommonFlags& flags, Device device) {
  if (flags.shard == "full") return nn::Shard::Full;
  // Each rank then updates only its slice of the weights. Between hosts that is left off, since
  // sending the new weights cannot overlap the backward pass. An elastic job would lose a slice
  // with each rank.
  const tutti::JobInfo job = world.job();
  const bool pays = world.size() > 1 && job.hosts == 1 && job.min_ranks == 0 && device.is_cpu();
  const bool shards = flags.shard == "optimizer" || (flags.shard == "auto" && pays);
  return shards ? nn::Shard::Optimizer : nn::Shard::None;
}

nn::Schedule choose_schedule(const CommonFlags& flags, std::int64_t steps) {
  steps = std::max<std::int64_t>(steps, 1);
  if (flags.schedule == "step") return nn::step_schedule((steps + 2) / 3);
  if (flags.schedule == "cosine") return nn::cosine_schedule(steps);
  if (flags.schedule == "warmup") {
    return nn::warmup_schedule(steps / 20 + 1, nn::cosine_schedule(steps - steps / 20));
  }
  return nn::constant_schedule();
}

std::int64_t place_of(const tutti::SamplerState& state, std::size_t steps_per_epoch,
                      std::size_t per_step) {
  return state.epoch * steps_per_epoch + (state.cursor + per_step - 1) / per_step;
}
