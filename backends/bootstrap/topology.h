// What the ranks tell each other first, and what follows from it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <tutti/comm.h>

#include "backends/bootstrap/bootstrap.h"
#include "backends/bootstrap/launcher.h"
#include "backends/bootstrap/settings.h"
#include "backends/net/mesh.h"

namespace tutti::detail {

struct PeerInfo {
  /// The settings that decide how calls travel. They must be equal on all ranks.
  std::string choices;
  Seconds::rep heartbeat_timeout = 0;
  std::string host_name;
  /// Equal for processes that share cores.
  std::string machine;
  std::uint32_t user = 0;
  int process_id = 0;
  std::vector<int> cores;
  int core_quota = 0;
  /// The launcher's, or -1.
  int local_rank = -1;
  int local_size = -1;
  /// Where other hosts may reach it. Empty on the master's host, which cannot know.
  std::vector<std::string> addresses;
  std::string master_address;
  std::string nonce;
  /// To try after those, in case a Service or a forwarded port stands for the master's host.
  std::vector<std::string> fallbacks;
  /// Equal for processes that share loopback and Unix sockets. Found out in a second round.
  int network = 0;

  std::string encode() const;
  static PeerInfo decode(const std::string& bytes);
};

struct Topology {
  JobInfo info;
  Network network;
  Seconds heartbeat_timeout{};
  /// This rank's cores, divided among the ranks that run on them; 0 if there are too few.
  int core_share = 0;
  /// Whether the host's first rank has too few. So it is the same on all ranks of the host.
  bool is_host_crowded = false;
};

/// As in `PeerInfo`.
std::string choices_of(const Launch& launch, const Settings& settings);
/// This host's, on the interface that `settings` name. Throws if it has none.
std::string address_on_interface(const Settings& settings);

/// Collective. Throws on all ranks if their settings differ, and tells nothing else about them.
/// Ranks that are in `discover_topology` instead take part, and throw the same error.
void compare_settings(const Launch& launch, const Settings& settings, const AllGather& all_gather);

/// Collective. Throws on all ranks if their settings differ.
Topology discover_topology(const Launch& launch, const Settings& settings,
                           const Bootstrap& bootstrap);

}  // namespace tutti::detail
