#pragma once

#include <cstddef>
#include <string>

#include <tutti/options.h>

#include "backends/net/ports.h"

namespace tutti::detail {

/// The options that do not depend on the launcher, completed from the environment and checked.
struct Settings {
  explicit Settings(const InitOptions& options);

  std::string backend;
  Seconds timeout;
  Seconds heartbeat_timeout;
  /// 0 unless the job is elastic.
  int min_ranks;
  bool reproducible;
  std::string token;
  std::string network_interface;
  PortRange ports;
  bool encrypt;
  /// `TUTTI_CHUNK_BYTES`: with it, small messages take the paths of huge ones.
  std::size_t chunk_limit;
};

}  // namespace tutti::detail
