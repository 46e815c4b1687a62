#include "samplers/sampling/permutation.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include "core/base/splitmix.h"

namespace tutti::detail {
namespace {

/// The draws of `torch.randperm`.
std::vector<std::uint32_t> shuffled_table(std::size_t size, std::uint32_t seed) {
  std::mt19937 generator(seed);
  const auto draw = [&] { return static_cast<std::uint32_t>(generator()); };
  std::vector<std::uint32_t> table(size);
  std::iota(table.begin(), table.end(), 0U);
  if (size < std::numeric_limits<std::uint32_t>::max() / 20) {
    for (std::uint32_t place = 0; place + 1 < size; ++place) {
      std::swap(table[place], table[place + draw() % static_cast<std::uint32_t>(size - place)]);
    }
    return table;
  }
  // From this size on the remainder of 32 bits is visibly biased. PyTorch then draws 64, and
  // swaps with an earlier place.
  for (std::size_t place = 0; place < size; ++place) {
    const std::uint64_t high = draw();
    std::swap(table[place], table[(high << 32 | draw()) % (place + 1)]);
  }
  return table;
}

}  // namespace

Permutation::Permutation(std::size_t size, Order order, std::uint64_t seed, std::int64_t epoch)
    : size_(size), order_(order) {
  if (order == Order::Shuffled) {
    table_ = shuffled_table(size, static_cast<std::uint32_t>(seed + epoch));
  }
  std::uint64_t counter = splitmix(splitmix(seed) + epoch);
  for (std::uint64_t& key : round_keys_) key = splitmix(counter += kSplitMixStep);
}

// A Feistel network permutes the numbers of an even count of bits. Applied again until the result
// is below the size, it permutes those.
std::size_t Permutation::encipher(std::size_t position) const {
  // Halves of fewer bits than this would mix poorly.
  const int half = std::max(4, (static_cast<int>(std::bit_width(size_ - 1)) + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  do {
    std::uint64_t left = position >> half;
    std::uint64_t right = position & mask;
    for (const std::uint64_t key : round_keys_) {
      left = std::exchange(right, left ^ (splitmix(right ^ key) & mask));
    }
    position = left << half | right;
  } while (position >= size_);
  return position;
}

}  // namespace tutti::detail
