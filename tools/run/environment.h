// What a rank is told about its job.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/base/descriptor.h"
#include "tools/run/options.h"

namespace tutti::run {

/// Holds the job's port and secret through all attempts.
class JobEnvironment {
 public:
  explicit JobEnvironment(const Options& options);

  int rank_of(int local_rank) const { return options_.node_rank * options_.ranks + local_rank; }
  /// All of a rank's variables, as NAME=VALUE.
  std::vector<std::string> variables(int local_rank, int attempt,
                                     const std::map<std::string, std::string>& further) const;

 private:
  const Options& options_;
  detail::Descriptor port_holder_;
  int port_;
  /// Empty where the ranks keep the user's.
  std::string token_;
};

}  // namespace tutti::run
