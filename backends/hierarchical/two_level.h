#pragma once

#include <memory>

#include "backends/net/mesh.h"
#include "core/transport/transport.h"

namespace tutti::detail {

/// Shared memory inside each host, and `network` between hosts. `local` serves this host's ranks.
std::unique_ptr<Transport> make_two_level_transport(const SetUp& set_up,
                                                    std::unique_ptr<Transport> local,
                                                    std::unique_ptr<Backend> network,
                                                    const TransportTuning& tuning,
                                                    bool reproducible);

}  // namespace tutti::detail
