#pragma once

#include <string>
#include <vector>

#include "bench/collectives/measure.h"

namespace tutti::bench {

struct Options {
  /// If not empty, print it and do nothing else.
  std::string help;
  bool doctor = false;
  std::vector<Kind> kinds;
  std::vector<std::size_t> sizes;
  std::vector<DType> dtypes;
  std::vector<Op> ops;
  int root = 0;
  std::string backend;
  /// "mpi", "nccl" or empty.
  std::string baseline;
  bool on_gpu = false;
  bool json = false;
  Method method;
};

/// Throws on a bad command line.
Options parse_options(int argc, char** argv);

}  // namespace tutti::bench
