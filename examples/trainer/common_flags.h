// The flags that all trainers have, and what they select.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>

#include <tutti/comm.h>
#include <tutti/nn/optim.h>
#include <tutti/nn/parallel.h>
#include <tutti/sampler.h>

struct CommonFlags {
  /// Only then does --lr replace a checkpoint's rate.
  bool lr_is_given = false;
  std::string schedule = "constant";
  std::uint64_t seed = 0;

  /// Empty leaves the choice to `TUTTI_BACKEND`.
  std::string backend;
  std::string device = "auto";
  std::string shard = "auto";
  int virtual_ranks = 0;

  std::string init;
  std::string output;
  std::string checkpoint;
  std::int64_t checkpoint_every = 0;
  bool resume = false;
  std::int64_t max_steps = std::numeric_limits<std::int64_t>::max();
  bool json = false;
};

/// The program's last words. Thrown for a bad flag, and with status 0 for --help and --version.
struct Usage {
  std::string text;
  int status = 0;
};

bool same_file(const std::string& first, const std::string& second);
/// " on 4 ranks", which are the virtual ones if there are any.
std::string describe_ranks(const CommonFlags& flags, int world_size);

tutti::Device choose_device(const tutti::Communicator& world, const CommonFlags& flags);
tutti::nn::Shard choose_shard(const tutti::Communicator& world, const CommonFlags& flags,
                              tutti::Device device);
/// For a run of this many `steps`.
tutti::nn::Schedule choose_schedule(const CommonFlags& flags, std::int64_t steps);
/// The steps, of `per_step` samples each, that lead to where a sampler stands. A schedule follows
/// this and not its own count, so that it keeps its place when a run resumes on another number of
/// ranks.
std::int64_t place_of(const tutti::SamplerState& state, std::size_t steps_per_epoch,
                      std::size_t per_step);
