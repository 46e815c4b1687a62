// Timing one call. docs/performance.md explains the method.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "bench/collectives/cases.h"

namespace tutti::bench {

class Baseline;

/// Whose times count. The numbers are those of nccl-tests' `-a`.
enum class Across { FirstRank = 0, Mean = 1, Fastest = 2, Slowest = 3 };

struct Method {
  /// Calls in each timed loop. By default, as many as take a few milliseconds.
  std::optional<int> iterations = {};
  /// Calls between a write of the input and a read of the result.
  int calls_in_a_row = 1;
  /// Whether each iteration waits for the GPU, and not only the last.
  bool is_blocking = true;
  Across across = Across::Slowest;
  int warm_ups = 2;
  int rounds = 15;
  bool check = true;
  /// Tutti's buffers come from `allocate`. On a CPU, the baselines' never do.
  bool shared = false;
  std::vector<Baseline*> baselines = {};
  Device device = {};
};

/// Times are in seconds.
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
  std::vector<Timing> baselines;
};

/// How much of its host's memory a rank takes for the buffers of `measure`.
std::size_t host_bytes(const Case& call, const Method& method);

/// Collective. All ranks get the same figures.
Measurement measure(const Communicator& world, const Case& call, const Method& method);

}  // namespace tutti::bench
