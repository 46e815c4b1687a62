#pragma once

#include <memory>

#include "backends/net/mesh.h"
#include "backends/shm/shm_transport.h"

namespace tutti::detail {

/// Shared memory inside each host, and `network` between hosts. `local` serves this host's ranks.
std::unique_ptr<Transport> make_two_level_transport(const SetUp& set_up,
                                                    std::unique_ptr<ShmTransport> local,
                                                    std::unique_ptr<Backend> network,
                                                    TransportTuning tuning, bool reproducible);

}  // namespace tutti::detail
