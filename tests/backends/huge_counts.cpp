// More than 2^31 elements, for real. It takes about 5 GiB, so it is run by hand: alone for shm and
// tcp, or under `mpirun -np 2` with TUTTI_BACKEND=mpi.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include <tutti/comm.h>

namespace {

constexpr std::size_t kCount = (std::size_t{1} << 31) + 12'345;

std::uint8_t value_at(std::size_t index, int rank) {
  return static_cast<std::uint8_t>(index + (index >> 24) * 7 + rank);
}

void check(const tutti::Communicator& world, std::span<std::uint8_t> data) {
  if (world.size() != 2) throw std::runtime_error("this test needs 2 ranks");
  const auto expect = [&](const char* call, auto wanted) {
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < kCount; ++i)
      wrong += data[i] != static_cast<std::uint8_t>(wanted(i));
    if (wrong != 0) throw std::runtime_error(std::string(call) + " is wrong on " + world.backend());
  };
  const auto fill = [&, rank = world.rank()] {
    for (std::size_t i = 0; i < kCount; ++i) data[i] = value_at(i, rank);
  };
  fill();
  world.all_reduce(data);
  expect("all_reduce", [](std::size_t i) { return value_at(i, 0) + value_at(i, 1); });
  fill();
  world.broadcast(data, 1);
  expect("broadcast", [](std::size_t i) { return value_at(i, 1); });
}

void check_both_kinds_of_memory(const tutti::Communicator& world) {
  {
    std::vector<std::uint8_t> ordinary(kCount);
    check(world, ordinary);
  }
  tutti::Buffer<std::uint8_t> allocated = world.allocate<std::uint8_t>(kCount);
  check(world, allocated);
}

}  // namespace

int main() try {
  if (std::getenv("TUTTI_BACKEND") != nullptr) {
    check_both_kinds_of_memory(tutti::init());
  } else {
    for (const char* backend : {"shm", "tcp"})
      tutti::spawn(2, check_both_kinds_of_memory, {.backend = backend});
  }
  std::puts("passed");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
