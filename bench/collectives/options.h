#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/collectives/measure.h"

namespace tutti::bench {

enum class Buffers { OnCpu, OnGpu, OnJobsDevice };

struct Options {
  /// If not empty, print it and do nothing else.
  std::string help;
  bool doctor = false;
  std::vector<Kind> kinds;
  std::vector<std::size_t> sizes;
  std::vector<DType> dtypes;
  std::vector<Op> ops;
  /// Empty for each rank in turn.
  std::optional<int> root = 0;
  /// How often all is measured; 0 for no end.
  int cycles = 1;
  std::optional<Seconds> timeout;
  std::string backend;
  /// "mpi", "nccl" or empty.
  std::string baseline;
  Buffers buffers = Buffers::OnCpu;
  bool json = false;
  Method method;
};

/// Throws on a bad command line.
Options parse_options(int argc, char** argv);

}  // namespace tutti::bench
