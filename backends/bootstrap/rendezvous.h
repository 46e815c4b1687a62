// A meeting at a socket of rank 0's, for launchers that offer no all-gather.
#pragma once

#include "backends/bootstrap/bootstrap.h"
#include "backends/bootstrap/launcher.h"
#include "backends/bootstrap/settings.h"

namespace tutti::detail {

/// For `Meeting::Master`, `TorchStore` and `LocalSocket`.
Bootstrap meet_at_rendezvous(const Launch& launch, const Settings& settings);

/// For `Meeting::Mpi` and `Callback` in a job that encrypts. Tutti cannot protect their
/// `all_gather`, so that carries only the settings and where rank 0 listens.
Bootstrap meet_under_tls(const Launch& launch, const Settings& settings,
                         const AllGather& all_gather);

}  // namespace tutti::detail
