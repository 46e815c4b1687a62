// Inputs whose right results are known, and the count of results that differ.
#pragma once

#include <cstddef>
#include <vector>

#include "bench/collectives/cases.h"

namespace tutti::bench {

/// One element that holds a small whole number.
std::vector<std::byte> encode(DType dtype, int value);

/// Gives `input` this rank's values, and `output` values that no call produces.
void prepare(const Case& call, int rank, int ranks, View input, View output);

std::size_t count_wrong(const Case& call, int ranks, ConstView output);

}  // namespace tutti::bench
