// The baselines that only bench_race has. Both need MPI to have started.
#pragma once

#include <memory>

#include "bench/collectives/baseline.h"

namespace tutti::bench {

/// Each is the faster at some sizes.
enum class Copying { ByMemcpy, ByLines };

/// Collective. The least that the hardware must do for an all-reduce on one host. It gives no sum.
std::unique_ptr<Baseline> physical_limit(const Communicator& world, Copying copying);
/// Collective. It has only the sum of float32.
std::unique_ptr<Baseline> oneccl_baseline(const Communicator& world);

}  // namespace tutti::bench
