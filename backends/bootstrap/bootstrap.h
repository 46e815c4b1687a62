#pragma once

#include <functional>
#include <string>

#include <tutti/options.h>

namespace tutti::detail {

/// The ranks' first way of talking. It is dropped once they are connected to each other.
struct Bootstrap {
  AllGather all_gather;
  /// Throws if a rank is known to be gone.
  std::function<void()> check = {};
  /// The two ends of this rank's connection to the master, if it has one beyond loopback.
  std::string own_address = {};
  std::string master_address = {};
  /// The port on which the ranks met, if they had several to choose from.
  int master_port = 0;
};

}  // namespace tutti::detail
