// A meeting at a socket of rank 0's, for launchers that offer no all-gather.
#pragma once

#include "backends/bootstrap/bootstrap.h"
#include "backends/bootstrap/launcher.h"
#include "backends/bootstrap/settings.h"

namespace tutti::detail {

/// For `Meeting::Master`, `TorchStore` and `LocalSocket`.
Bootstrap meet_at_rendezvous(const Launch& launch, const Settings& settings);

}  // namespace tutti::detail
