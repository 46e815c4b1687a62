#include "bench/collectives/values.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/device/device.h"

namespace tutti::bench {
namespace {

/// Values repeat after this prime, which no chunk size divides. Filling and checking can then copy
/// and compare whole periods, at the speed of memory.
constexpr std::size_t kPeriod = 8191;

template <class Function>
void with_type(DType dtype, const Function& function) {
  const auto call_if = [&]<class... T>(T...) {
    ((dtype == dtype_of<T> ? function(T{}) : void()), ...);
  };
  call_if(float16{}, bfloat16{}, float{}, double{}, std::int8_t{}, std::uint8_t{}, std::int32_t{},
          std::uint32_t{}, std::int64_t{}, std::uint64_t{}, bool{});
}

void store(DType dtype, double value, std::byte* place) {
  with_type(dtype, [&]<class T>(T element) {
    if constexpr (std::is_integral_v<T>) {
      element = static_cast<T>(static_cast<std::int64_t>(value));
    } else if constexpr (std::is_same_v<T, double>) {
      element = value;
    } else {
      element = T(static_cast<float>(value));
    }
    std::memcpy(place, &element, sizeof element);
  });
}

double load_float(DType dtype, const std::byte* place) {
  double value = 0;
  with_type(dtype, [&]<class T>(T element) {
    std::memcpy(&element, place, sizeof element);
    value = static_cast<std::conditional_t<std::is_same_v<T, double>, double, float>>(element);
  });
  return value;
}

/// Small enough that every type holds the sum and the product over many ranks.
std::int64_t value_at(const Case& call, int rank, int ranks, std::size_t index) {
  const std::uint64_t mixed = (index * 2654435761U + rank * 40503U + 1) * 0x9E3779B97F4A7C15U;
  const auto draw = static_cast<std::int64_t>((mixed ^ (mixed << 29)) >> 48);
  if (call.dtype == DType::Bool) return draw % 2;
  if (!is_reduction(call.kind)) return draw % 100;
  if (call.op == Op::Product) return (index + rank) % ranks < 3 ? 1 + draw % 4 : 1;
  return draw % std::max(2, 100 / ranks);
}

double combined_at(const Case& call, int ranks, std::size_t index) {
  std::int64_t result = value_at(call, 0, ranks, index);
  for (int rank = 1; rank < ranks; ++rank) {
    const std::int64_t value = value_at(call, rank, ranks, index);
    if (call.op == Op::Sum || call.op == Op::Mean) result += value;
    if (call.op == Op::Min) result = std::min(result, value);
    if (call.op == Op::Max) result = std::max(result, value);
    if (call.op == Op::Product) result *= value;
    if (call.op == Op::And) result &= value;
    if (call.op == Op::Or) result |= value;
    if (call.op == Op::Xor) result ^= value;
  }
  return static_cast<double>(result) / (call.op == Op::Mean ? ranks : 1);
}

/// The bytes with which `segment` starts: one period at most.
std::vector<std::byte> first_period(const Case& call, int ranks, const Segment& segment) {
  const std::size_t width = size_of(call.dtype);
  std::vector<std::byte> bytes(std::min(segment.count, kPeriod) * width);
  for (std::size_t place = 0; place < bytes.size() / width; ++place) {
    const std::size_t index = (segment.source_offset + place) % kPeriod;
    store(call.dtype,
          segment.source ? static_cast<double>(value_at(call, *segment.source, ranks, index))
                         : combined_at(call, ranks, index),
          &bytes[place * width]);
  }
  return bytes;
}

void repeat_into(const std::vector<std::byte>& period, View view) {
  std::vector<std::byte> staging(view.device().is_cpu() ? 0 : view.size_bytes());
  auto* bytes = staging.empty() ? static_cast<std::byte*>(view.data()) : staging.data();
  for (std::size_t done = 0; done < view.size_bytes(); done += period.size()) {
    std::memcpy(bytes + done, period.data(), std::min(period.size(), view.size_bytes() - done));
  }
  if (!staging.empty()) detail::copy(staging, view);
}

/// Sums of small whole numbers are exact in any order. Only a mean may round another way.
bool is_close(const Case& call, int ranks, const std::byte* got, const std::byte* wanted) {
  const std::size_t width = size_of(call.dtype);
  if (std::memcmp(got, wanted, width) == 0) return true;
  if (!is_reduction(call.kind) || call.op != Op::Mean) return false;
  const double step = width == 2 ? 0x1p-8 : width == 4 ? 0x1p-23 : 0x1p-52;
  const double exact = load_float(call.dtype, wanted);
  return std::abs(load_float(call.dtype, got) - exact) <= exact * step * ranks;
}

}  // namespace

std::vector<std::byte> encode(DType dtype, int value) {
  std::vector<std::byte> bytes(size_of(dtype));
  store(dtype, value, bytes.data());
  return bytes;
}

void prepare(const Case& call, int rank, int ranks, View input, View output) {
  const auto poison = static_cast<std::byte>(call.dtype == DType::Bool ? 0 : 0xFF);
  repeat_into(std::vector<std::byte>(kPeriod, poison), output);
  repeat_into(first_period(call, ranks, {input.count(), rank, 0}), input);
}

std::size_t count_wrong(const Case& call, int ranks, ConstView output) {
  std::vector<std::byte> staging(output.device().is_cpu() ? 0 : output.size_bytes());
  if (!staging.empty()) detail::copy(output, staging);
  const auto* got = staging.empty() ? static_cast<const std::byte*>(output.data()) : staging.data();

  const std::size_t width = size_of(call.dtype);
  std::size_t wrong = 0;
  for (const Segment& segment : call.expected) {
    const std::vector<std::byte> wanted = first_period(call, ranks, segment);
    for (std::size_t left = segment.count * width; left > 0;) {
      const std::size_t length = std::min(left, wanted.size());
      if (std::memcmp(got, wanted.data(), length) != 0) {
        for (std::size_t at = 0; at < length; at += width) {
          wrong += is_close(call, ranks, got + at, &wanted[at]) ? 0 : 1;
        }
      }
      got += length;
      left -= length;
    }
  }
  return wrong;
}

}  // namespace tutti::bench
