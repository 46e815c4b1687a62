#pragma once

#include <functional>
#include <memory>

#include <tutti/backend.h>

#include "backends/net/mesh.h"

namespace tutti::detail {

/// Collective. One TCP connection for each lane to each peer, or to those that `includes` picks.
/// In a large job each is opened by the first send on it.
std::unique_ptr<Backend> make_tcp_backend(const SetUp& set_up,
                                          std::function<bool(int peer)> includes = {});

}  // namespace tutti::detail
