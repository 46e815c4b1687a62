#pragma once

#include <cstddef>
#include <vector>

#include "backends/shm/shm_transport.h"
#include "core/transport/hosts.h"

namespace tutti::detail {

/// What the calls of a group on two levels have in common.
struct TwoLevels {
  Hosts hosts;
  /// Among the ranks of this host.
  ShmTransport& local;
  /// To every rank of the group.
  Streams& streams;
  std::size_t chunk_bytes = 0;
  bool reproducible = false;
  std::vector<std::byte> scratch = {};
};

/// Whether some byte of this call has several senders or several receivers. Only then can the ranks
/// of a host save the network anything.
bool suits_pipeline(const Call& call);

/// Runs such a call so that each byte enters and leaves a host once.
Task run_pipeline(TwoLevels& levels, const Call& call);

}  // namespace tutti::detail
