// Timing one call. docs/performance.md explains the method.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "bench/collectives/cases.h"

namespace tutti::bench {

class PlainNccl;

struct Method {
  /// Calls in each timed loop. By default, as many as take a few milliseconds.
  std::optional<int> iterations = {};
  int warm_ups = 2;
  int rounds = 15;
  bool check = true;
  /// Tutti's buffers come from `allocate`. The baseline's never do.
  bool shared = false;
  bool baseline = false;
  /// The baseline, if that is not MPI.
  const PlainNccl* nccl = nullptr;
  Device device = {};
};

/// Times are in seconds, of the slowest rank.
struct Timing {
  /// What a call adds to a loop that writes the input and reads the result: the rounds' median.
  double time = 0;
  /// Of single calls, from entry to return.
  double median = 0;
  double p99 = 0;
  /// Over all ranks. Empty if results were not checked.
  std::optional<std::uint64_t> wrong = {};
};

struct Measurement {
  Timing tutti;
  std::optional<Timing> baseline;
};

/// How much of its host's memory a rank takes for the buffers of `measure`.
std::size_t host_bytes(const Case& call, const Method& method);

/// Collective. All ranks get the same figures.
Measurement measure(const Communicator& world, const Case& call, const Method& method);

}  // namespace tutti::bench
