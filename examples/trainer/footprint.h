// Whether a run can fit in the memory of its hosts. Sizes are in floats, on one rank.
#pragma once

#include <string_view>

#include <tutti/comm.h>
#include <tutti/nn/parallel.h>

/// Collective. As far as they count towards the limit. `largest_unit` is what full sharding still
/// holds whole.
double weights_and_gradients(const tutti::Communicator& world, tutti::nn::Shard shard,
                             double parameters, double largest_unit, bool trains);

/// Collective. Throws on all ranks if any has no room: "<what> needs 3.0 GiB ... <remedy>".
void require_floats(const tutti::Communicator& world, double floats, std::string_view what,
                    std::string_view remedy);
