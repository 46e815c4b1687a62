#include "tests/gpu/simulator/costs.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>

#include "tests/gpu/simulator/machine.h"

namespace tutti::simulator {
namespace {

void print_and_restart() {
  Costs& all = costs();
  std::fprintf(stderr,
               "GPU simulator: {\"launches\": %" PRId64 ", \"kernels\": %" PRId64
               ", \"products\": %" PRId64 ", \"copies\": %" PRId64 ", \"waits\": %" PRId64
               ", \"bytes_held\": %" PRId64 ", \"bytes_moved\": %" PRId64
               ", \"kernels_of_unknown_bytes\": %" PRId64 "}\n",
               all.kernels + all.products + all.copies, all.kernels, all.products, all.copies,
               all.waits, all.bytes_held, all.bytes_moved, all.kernels_of_unknown_bytes);
  all = {.bytes_held = all.bytes_held};
}

}  // namespace

bool only_counts() {
  static const bool is_on = setting("TUTTI_SIMULATOR_COUNT", 0) != 0;
  return is_on;
}

Costs& costs() {
  static Costs all;
  return all;
}

void count_allocation(std::int64_t bytes) {
  static std::int64_t held = 0;
  held += bytes;
  costs().bytes_held = std::max(costs().bytes_held, held);
}

void count_copy(void* to, const void* from, std::size_t bytes) {
  const auto bytes_on_gpu = [&](const void* data) {
    return kind_of(data, bytes) == Memory::Gpu ? static_cast<std::int64_t>(bytes) : 0;
  };
  ++costs().copies;
  costs().bytes_moved += bytes_on_gpu(to) + bytes_on_gpu(from);
  if (!only_counts() || kind_of(to, bytes) != Memory::Pinned) return;
  std::memset(to, 0, bytes);
  print_and_restart();
}

}  // namespace tutti::simulator
