// A meeting at a socket of rank 0's, for launchers that offer no all-gather.
#pragma once

#include "backends/bootstrap/bootstrap.h"
#include "backends/bootstrap/launcher.h"
#include "backends/bootstrap/settings.h"

namespace tutti::detail {

/// Set if the master is to be called there, whatever its name resolves to.
std::optional<Address> loopback_of_master(const Launch& launch);
/// Loopback, or all interfaces.
Address listen_host_of_master(const Launch& launch, const Settings& settings);
/// Warns of a listener that other hosts can reach, in a job without a secret.
void warn_if_open(const Address& listener, const Settings& settings);

/// For `Meeting::Master`, `TorchStore` and `LocalSocket`.
Bootstrap meet_at_rendezvous(const Launch& launch, const Settings& settings);

/// For `Meeting::Mpi` and `Callback` in a job that encrypts. Tutti cannot protect their
/// `all_gather`, so that carries only the settings and where rank 0 listens.
Bootstrap meet_under_tls(const Launch& launch, const Settings& settings,
                         const AllGather& all_gather);

}  // namespace tutti::detail
