// One collective call as a test case, and what a serial program says its result is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <tutti/backend.h>

namespace tutti::test {

using Bytes = std::vector<std::byte>;

enum class Memory { Ordinary, Allocated, AllocatedOnEvenRanks };

struct Case {
  CollectiveKind kind = CollectiveKind::AllReduce;
  /// Of one rank's block; uneven calls vary it.
  std::size_t count = 0;
  DType dtype = DType::Float32;
  Op op = Op::Sum;
  int root = 0;
  Memory memory = Memory::Ordinary;
  bool is_async = false;
  /// Where the call allows it, its block lies inside its other buffer.
  bool in_place = false;
  std::uint64_t seed = 0;
};

std::string describe(const Case& call);
bool is_allowed(DType dtype, Op op);

/// How many elements of rank `from`'s input are meant for rank `to`.
std::size_t block_count(const Case& call, int from, int to);

class Model {
 public:
  /// Without `is_ordered`, floats get values whose result is exact in any order.
  Model(const Case& call, int size, bool is_ordered)
      : call_(call), size_(size), is_ordered_(is_ordered) {}

  /// Distinct in every element and on every rank.
  Bytes input(int rank) const;
  Bytes output(int rank) const;

 private:
  Bytes combined() const;

  Case call_;
  int size_;
  bool is_ordered_;
};

}  // namespace tutti::test
