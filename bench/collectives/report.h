// Printing results, as a table with nccl-tests' columns or as lines of JSON.
#pragma once

#include <string>
#include <vector>

#include "bench/collectives/options.h"

namespace tutti::bench {

/// Writes a line to rank 0's standard output. Throws if that is lost, as on a full disk.
void print_on_main(const Communicator& world, const std::string& line);

class Report {
 public:
  Report(const Communicator& world, const Options& options);

  void begin_table(Kind kind);
  void add_row(const Case& call, const Measurement& result);
  void end_table();

 private:
  void print(const std::string& line) const { print_on_main(world_, line); }

  Communicator world_;
  const Options& options_;
  /// Its name; empty without one.
  std::string baseline_;
  std::vector<double> ratios_;
};

}  // namespace tutti::bench
