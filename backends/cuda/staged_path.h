#pragma once

#include <memory>
#include <string>

#include "core/transport/device_path.h"

namespace tutti::detail {

/// Runs calls on GPU memory over the host's transport, on copies in pinned memory. It works on any
/// backend, with any number of ranks on a card, and beside ranks that pass CPU memory.
/// `notice`, unless empty, is printed at the first call.
std::unique_ptr<DevicePath> make_staged_path(const RankMap& rank_map,
                                             const std::string& notice = {});

}  // namespace tutti::detail
