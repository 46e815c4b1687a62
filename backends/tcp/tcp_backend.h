#pragma once

#include <functional>
#include <memory>

#include "backends/net/mesh.h"
#include "core/transport/interruptible_backend.h"

namespace tutti::detail {

/// Collective. One TCP connection for each lane to each peer, or to those that `includes` picks.
/// In a large job each is opened by the first send on it.
std::unique_ptr<InterruptibleBackend> make_tcp_backend(const SetUp& set_up,
                                                       std::function<bool(int peer)> includes = {});

}  // namespace tutti::detail
