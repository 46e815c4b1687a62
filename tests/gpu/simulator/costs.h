// What a program asks of the GPU. With TUTTI_SIMULATOR_COUNT=1 nothing is computed, the card has
// 30 GiB, and each copy to the host gives zeros and prints the costs since the one before.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tutti::simulator {

bool only_counts();

struct Costs {
  std::int64_t kernels = 0;
  /// Calls of cuBLAS.
  std::int64_t products = 0;
  /// With fills.
  std::int64_t copies = 0;
  std::int64_t waits = 0;
  /// Each operand counts once, as if caches were perfect within a launch and useless beyond it.
  std::int64_t bytes_moved = 0;
  /// The kernels that traffic.h does not know, and that `bytes_moved` therefore leaves out.
  std::int64_t kernels_of_unknown_bytes = 0;
  /// The most GPU memory that was allocated at once, since the process began.
  std::int64_t bytes_held = 0;
};
Costs& costs();

/// `bytes` are negative for memory that is freed.
void count_allocation(std::int64_t bytes);
/// `from` is null for a fill.
void count_copy(void* to, const void* from, std::size_t bytes);

}  // namespace tutti::simulator
