#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace tutti::detail {

/// The numbers are stored in checkpoints.
enum class Order : std::int64_t { Ascending = 0, Shuffled = 1, ShuffledWithoutTable = 2 };

/// The most items that `Order::Shuffled` takes; its table then has 16 GiB.
constexpr std::size_t kLargestTable = std::size_t{1} << 32;

/// An order of the numbers below `size`. Any thread may read it.
class Permutation {
 public:
  Permutation(std::size_t size, Order order, std::uint64_t seed, std::int64_t epoch);

  std::size_t operator[](std::size_t position) const {
    if (order_ == Order::Shuffled) return table_[position];
    return order_ == Order::Ascending ? position : encipher(position);
  }

 private:
  std::size_t encipher(std::size_t position) const;

  std::size_t size_;
  Order order_;
  std::vector<std::uint32_t> table_;
  std::array<std::uint64_t, 8> round_keys_{};
};

}  // namespace tutti::detail
