#pragma once

#include <tutti/comm.h>

namespace tutti::bench {

/// Collective. Rank 0 prints how the job is set up, how fast its links are, and what looks wrong.
void run_doctor(const Communicator& world, bool json);

}  // namespace tutti::bench
