// Seeding: one stream that all ranks share, and one for each rank.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <string>

#include <tutti/comm.h>

namespace tutti {

/// Restarts both streams of this process, which begin as after `manual_seed(0)`. One thread uses
/// them at a time.
TUTTI_API void manual_seed(std::uint64_t seed);
/// Collective. Also gives each rank its own stream. Seeds that differ between ranks are an error.
TUTTI_API void manual_seed(const Communicator& group, std::uint64_t seed,
                           const CallOptions& options = {});

/// The stream for what all ranks must draw alike, such as initial weights. It is PyTorch's.
TUTTI_API std::mt19937& shared_generator();

/// Fills `values` from [low, high) with the bits of PyTorch's `uniform_`.
TUTTI_API void fill_uniform(std::span<float> values, float low, float high,
                            std::mt19937& generator = shared_generator());
/// Fills `values` from a normal distribution, whose standard deviation is `deviation`.
TUTTI_API void fill_normal(std::span<float> values, float mean, float deviation,
                           std::mt19937& generator = shared_generator());

/// The next 64 bits of this rank's stream, for dropout or to seed a generator. They depend only on
/// the seed, the (virtual) rank, the step and the number of draws since that step began. The
/// process counts as rank 0 until it calls the collective `manual_seed`, or wraps a model.
TUTTI_API std::uint64_t rank_random();
/// Begins the next step of the ranks' streams. The optimizers of `tutti::nn` call it.
TUTTI_API void next_random_step();

/// Both streams as printable text. Between steps, one rank's state serves any rank of any job.
TUTTI_API std::string random_state();
/// Refuses text that `random_state` did not give, and then changes nothing.
TUTTI_API void set_random_state(const std::string& state);

}  // namespace tutti
