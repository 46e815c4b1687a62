#include "core/reduce/reduce.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/reduce/float_mode.h"
#include "core/reduce/kernels.h"

namespace tutti::detail {
namespace {

/// Partial results of this size stay in the first-level cache.
constexpr std::size_t kTileBytes = 2048;

struct Tile {
  const Kernels& kernels;
  std::size_t offset;  ///< In bytes, into each input.
  std::size_t count;

  /// The tree over `inputs`. It is written to `scratch`, unless an input holds it as it is.
  const std::byte* fold(std::span<const std::byte* const> inputs, std::byte* scratch) const {
    if (inputs.size() > 1) {
      fold_into(inputs, scratch, scratch);
    } else if (kernels.widen != nullptr) {
      kernels.widen(inputs[0] + offset, scratch, count);
    } else {
      return inputs[0] + offset;
    }
    return scratch;
  }

  /// Writes `out` last, since it may be an input.
  void fold_into(std::span<const std::byte* const> inputs, std::byte* scratch,
                 std::byte* out) const {
    alignas(64) std::byte right_scratch[kTileBytes];
    const std::size_t split = std::bit_floor(inputs.size() - 1);
    const std::byte* left = fold(inputs.first(split), scratch);
    const std::byte* right = fold(inputs.subspan(split), right_scratch);
    kernels.combine(left, right, out, count);
  }

  void reduce(std::span<const std::byte* const> inputs, int divisor, std::byte* out,
              std::size_t bytes) const {
    alignas(64) std::byte scratch[kTileBytes];
    if (kernels.narrow != nullptr) {
      fold(inputs, scratch);
      if (kernels.divide != nullptr) kernels.divide(scratch, divisor, scratch, count);
      kernels.narrow(scratch, out, count);
    } else if (kernels.divide != nullptr) {
      kernels.divide(fold(inputs, scratch), divisor, out, count);
    } else if (inputs.size() > 1) {
      fold_into(inputs, scratch, out);
    } else {
      std::memmove(out, inputs[0] + offset, bytes);
    }
  }
};

}  // namespace

void reduce(const Reduction& reduction, std::span<const std::byte* const> inputs,
            std::span<std::byte* const> outputs, std::size_t count) {
  const DefaultFloatMode mode;
  const Kernels kernels = kernels_for(reduction);
  const std::size_t element = size_of(reduction.dtype);
  const std::size_t per_tile = kTileBytes / (kernels.widen != nullptr ? sizeof(float) : element);
  for (std::size_t first = 0; first < count; first += per_tile) {
    const Tile tile{kernels, first * element, std::min(per_tile, count - first)};
    const std::size_t bytes = tile.count * element;
    std::byte* result = outputs[0] + tile.offset;
    tile.reduce(inputs, reduction.divisor, result, bytes);
    for (std::byte* output : outputs.subspan(1)) std::memcpy(output + tile.offset, result, bytes);
  }
}

void divide(View data, int divisor) {
  auto* bytes = static_cast<std::byte*>(data.data());
  const std::byte* input = bytes;
  reduce({data.dtype(), Op::Mean, divisor}, {&input, 1}, {&bytes, 1}, data.count());
}

}  // namespace tutti::detail
