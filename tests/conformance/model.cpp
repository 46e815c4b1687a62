#include "tests/conformance/model.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>

#include <fmt/core.h>

namespace tutti::test {
namespace {

using enum CollectiveKind;

template <class Action>
void with_type(DType dtype, Action action) {
  const auto offer = [&]<class... T>(T... samples) {
    ((dtype == dtype_of<T> ? action(samples) : void()), ...);
  };
  offer(float16(), bfloat16(), float(), double(), std::int8_t(), std::uint8_t(), std::int32_t(),
        std::uint32_t(), std::int64_t(), std::uint64_t(), bool());
}

std::uint64_t scramble(std::uint64_t value) {
  value = (value + 1) * 0x9E3779B97F4A7C15;
  value = (value ^ (value >> 32)) * 0xD6E8FEB86659FD93;
  return value ^ (value >> 32);
}

template <class T>
using Wide = std::conditional_t<sizeof(T) == 2, float, T>;

template <class T>
T draw(std::uint64_t bits, Op op, bool is_ordered) {
  if constexpr (std::is_same_v<T, bool>) {
    return bits % 3 != 0;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(bits);
  } else {
    const double sign = bits % 2 == 0 ? 1 : -1;
    const double any = 0.5 + static_cast<double>(bits >> 11) * 0x1p-53;
    const auto exact =
        static_cast<double>(op == Op::Product ? 1 + bits / 2 % 2 : 1 + bits / 2 % 31);
    return static_cast<T>(static_cast<Wide<T>>(sign * (is_ordered ? any : exact)));
  }
}

template <class T>
T apply(Op op, T a, T b) {
  if (op == Op::Min || op == Op::Max) return op == Op::Min ? std::min(a, b) : std::max(a, b);
  if constexpr (std::is_integral_v<T>) {
    const auto x = static_cast<std::uint64_t>(a);  // NOLINT(bugprone-signed-char-misuse)
    const auto y = static_cast<std::uint64_t>(b);  // NOLINT(bugprone-signed-char-misuse)
    if (op == Op::Sum || op == Op::Product) return static_cast<T>(op == Op::Sum ? x + y : x * y);
    return static_cast<T>(op == Op::And ? x & y : op == Op::Or ? x | y : x ^ y);
  } else {
    return op == Op::Product ? a * b : a + b;
  }
}

/// Joins neighbours, level by level: another way to say "split at the largest power of two".
template <class T>
void combine(Op op, const std::vector<Bytes>& inputs, Bytes& result) {
  std::vector<Wide<T>> values(inputs.size());
  for (std::size_t offset = 0; offset < result.size(); offset += sizeof(T)) {
    T element{};
    for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
      std::memcpy(static_cast<void*>(&element), &inputs[rank][offset], sizeof element);
      values[rank] = static_cast<Wide<T>>(element);
    }
    for (std::size_t gap = 1; gap < values.size(); gap *= 2) {
      for (std::size_t left = 0; left + gap < values.size(); left += 2 * gap) {
        values[left] = apply<Wide<T>>(op, values[left], values[left + gap]);
      }
    }
    if constexpr (!std::is_integral_v<T>) {
      if (op == Op::Mean) values[0] /= static_cast<Wide<T>>(values.size());
    }
    element = static_cast<T>(values[0]);
    std::memcpy(&result[offset], &element, sizeof element);
  }
}

bool has_block_for_each_rank(CollectiveKind kind) {
  return kind == Scatter || kind == ReduceScatter || kind == AllToAll || kind == AllToAllUneven;
}

}  // namespace

std::string describe(const Case& call) {
  return fmt::format("kind {} of {}[{}], {}, root {}, memory {}, async {}, in place {}, seed {}",
                     static_cast<int>(call.kind), to_string(call.dtype), call.count,
                     to_string(call.op), call.root, static_cast<int>(call.memory), call.is_async,
                     call.in_place, call.seed);
}

bool is_allowed(DType dtype, Op op) { return is_float(dtype) ? op < Op::And : op != Op::Mean; }

std::size_t block_count(const Case& call, int from, int to) {
  if (call.kind == AllGatherUneven) return call.count * ((call.seed + from) % 3);
  if (call.kind == AllToAllUneven) return call.count * ((call.seed + from + 2 * to) % 4) / 2;
  return call.kind == Barrier ? 0 : call.count;
}

Bytes Model::input(int rank) const {
  std::size_t count = 0;
  for (int to = 0; to < (has_block_for_each_rank(call_.kind) ? size_ : 1); ++to)
    count += block_count(call_, rank, to);
  Bytes bytes(count * size_of(call_.dtype));
  const std::uint64_t stream = scramble(scramble(call_.seed) + rank);
  with_type(call_.dtype, [&]<class T>(T) {
    for (std::size_t index = 0; index < count; ++index) {
      const T value = draw<T>(scramble(stream + index), call_.op, is_ordered_);
      std::memcpy(&bytes[index * sizeof value], &value, sizeof value);
    }
  });
  return bytes;
}

Bytes Model::combined() const {
  std::vector<Bytes> inputs(size_);
  for (int rank = 0; rank < size_; ++rank) inputs[rank] = input(rank);
  Bytes result(inputs[0].size());
  with_type(call_.dtype, [&]<class T>(T) { combine<T>(call_.op, inputs, result); });
  return result;
}

Bytes Model::output(int rank) const {
  Bytes result;
  const auto append_block = [&](const Bytes& source, int from) {
    std::size_t first = 0;
    for (int to = 0; to < rank && has_block_for_each_rank(call_.kind); ++to)
      first += block_count(call_, from, to);
    const std::size_t element = size_of(call_.dtype);
    const auto block =
        std::span(source).subspan(first * element, block_count(call_, from, rank) * element);
    result.insert(result.end(), block.begin(), block.end());
  };
  if (call_.kind == Reduce && rank != call_.root) return input(rank);
  if (call_.kind == AllReduce || call_.kind == Reduce || call_.kind == ReduceScatter) {
    append_block(combined(), 0);
  } else if (call_.kind == Broadcast || call_.kind == Scatter) {
    append_block(input(call_.root), call_.root);
  } else if (call_.kind != Gather || rank == call_.root) {
    for (int from = 0; from < size_; ++from) append_block(input(from), from);
  }
  return result;
}

}  // namespace tutti::test
