// Refusing a run that cannot fit in memory, before it spends minutes on drawing its weights.
#pragma once

#include <cstddef>

#include <tutti/comm.h>
#include <tutti/nn/parallel.h>

#include "examples/train_mlp/flags.h"
#include "examples/train_mlp/model_file.h"

/// Even with full sharding, a rank holds one whole layer at a time. This needs no job and no data.
void check_layers_fit(const Widths& widths);

/// Collective. Counts only what training on `samples` must hold at once, so a run that it refuses
/// could never have fitted.
void check_run_fits(const tutti::Communicator& world, const Flags& flags, const Widths& widths,
                    std::size_t samples, tutti::nn::Shard shard);
/// Collective. The same for the smallest data, since reading the real data may take long.
void check_hidden_layers_fit(const tutti::Communicator& world, const Flags& flags,
                             tutti::nn::Shard shard);
