// Running a block kernel, with a fiber for each thread.
#pragma once

#include "nn/kernels/cuda/block.h"

namespace tutti::simulator {

/// One thread's work, in block `index` of `blocks`.
using ThreadBody = void (*)(const void* kernel, nn::detail::Block block, unsigned index,
                            unsigned blocks);

/// Each warp runs as far as it can before the next starts, in an order that differs between blocks,
/// and shared memory starts as NaN. So a missing barrier gives a wrong result.
void run_blocks(ThreadBody body, const void* kernel, unsigned blocks, unsigned threads);

}  // namespace tutti::simulator
