#include "core/reduce/reduce.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/base/prefetch.h"
#include "core/reduce/float_mode.h"
#include "core/reduce/kernels.h"

namespace tutti::detail {
namespace {

/// Partial results of this size stay in the first-level cache.
constexpr std::size_t kTileBytes = 2048;

/// How many of the inputs make up the left branch of their tree.
std::size_t left_branch(std::span<const std::byte* const> inputs) {
  return std::bit_floor(inputs.size() - 1);
}

std::size_t left_branch(std::span<const Partial> partials) {
  std::size_t leaves = 0;
  for (const Partial& partial : partials) leaves += partial.leaves;
  std::size_t taken = 0;
  for (std::size_t left = 0; left < std::bit_floor(leaves - 1); ++taken) {
    left += partials[taken].leaves;
  }
  return taken;
}

struct Tile {
  const Kernels& kernels;
  std::size_t offset;  ///< In bytes, into each input of the reduction's own type.
  std::size_t count;
  std::size_t bytes;

  const std::byte* load(const std::byte* input, std::byte* scratch) const {
    if (kernels.widen == nullptr) return input + offset;
    kernels.widen(input + offset, scratch, count);
    return scratch;
  }
  const std::byte* load(const Partial& partial, std::byte* scratch) const {
    return partial.is_wide ? partial.data + 2 * offset : load(partial.data, scratch);
  }

  /// The tree over `inputs`. It is written to `scratch`, unless an input holds it as it is.
  template <class Input>
  const std::byte* fold(std::span<const Input> inputs, std::byte* scratch) const {
    if (inputs.size() == 1) return load(inputs[0], scratch);
    fold_into(inputs, scratch, scratch);
    return scratch;
  }

  /// Writes `out` last, since it may be an input.
  template <class Input>
  void fold_into(std::span<const Input> inputs, std::byte* scratch, std::byte* out) const {
    alignas(64) std::byte right_scratch[kTileBytes];
    const std::size_t split = left_branch(inputs);
    const std::byte* left = fold(inputs.first(split), scratch);
    const std::byte* right = fold(inputs.subspan(split), right_scratch);
    kernels.combine(left, right, out, count);
  }

  template <class Input>
  void reduce(std::span<const Input> inputs, int divisor, std::byte* out) const {
    alignas(64) std::byte scratch[kTileBytes];
    if (kernels.narrow != nullptr) {
      const std::byte* wide = fold(inputs, scratch);
      if (kernels.divide != nullptr) {
        kernels.divide(wide, divisor, scratch, count);
        wide = scratch;
      }
      kernels.narrow(wide, out, count);
    } else if (kernels.divide != nullptr) {
      kernels.divide(fold(inputs, scratch), divisor, out, count);
    } else if (inputs.size() > 1) {
      fold_into(inputs, scratch, out);
    } else {
      std::memmove(out, load(inputs[0], scratch), bytes);
    }
  }
};

template <class Function>
void for_each_tile(const Reduction& reduction, std::size_t count, Function function) {
  const DefaultFloatMode mode;
  const Kernels kernels = kernels_for(reduction);
  const std::size_t element = size_of(reduction.dtype);
  const std::size_t per_tile = kTileBytes / (kernels.widen != nullptr ? sizeof(float) : element);
  for (std::size_t first = 0; first < count; first += per_tile) {
    const std::size_t length = std::min(per_tile, count - first);
    function(Tile{kernels, first * element, length, length * element});
  }
}

template <class Input>
void fold_tiles(const Reduction& reduction, std::span<const Input> inputs, std::byte* output,
                std::size_t count) {
  const Reduction undivided{reduction.dtype, reduction.op == Op::Mean ? Op::Sum : reduction.op};
  for_each_tile(undivided, count, [&](const Tile& tile) {
    const std::size_t width = is_half(reduction.dtype) ? 2 : 1;
    std::byte* out = output + width * tile.offset;
    const std::byte* result = tile.fold(inputs, out);
    if (result != out) std::memcpy(out, result, width * tile.bytes);
  });
}

}  // namespace

void reduce(const Reduction& reduction, std::span<const std::byte* const> inputs,
            std::span<std::byte* const> outputs, std::size_t count) {
  const std::size_t bytes = count * size_of(reduction.dtype);
  for_each_tile(reduction, count, [&](const Tile& tile) {
    std::byte* result = outputs[0] + tile.offset;
    // Several outputs lie in the caches of several cores, or in memory, and all are slow to get.
    const std::size_t ahead = tile.offset + kPrefetchDistance;
    if (outputs.size() > 1 && ahead + tile.bytes <= bytes) {
      for (const std::byte* output : outputs) prefetch_to_write(output + ahead, tile.bytes);
    }
    tile.reduce(inputs, reduction.divisor, result);
    for (std::byte* output : outputs.subspan(1)) {
      std::memcpy(output + tile.offset, result, tile.bytes);
    }
  });
}

void reduce_subtree(const Reduction& reduction, std::span<const std::byte* const> inputs,
                    std::byte* output, std::size_t count) {
  fold_tiles(reduction, inputs, output, count);
}

void reduce_subtree(const Reduction& reduction, std::span<const Partial> partials,
                    std::byte* output, std::size_t count) {
  fold_tiles(reduction, partials, output, count);
}

void finish_tree(const Reduction& reduction, std::span<const Partial> partials, std::byte* output,
                 std::size_t count) {
  for_each_tile(reduction, count, [&](const Tile& tile) {
    tile.reduce(partials, reduction.divisor, output + tile.offset);
  });
}

void divide(View data, int divisor) {
  auto* bytes = static_cast<std::byte*>(data.data());
  const std::byte* input = bytes;
  reduce({data.dtype(), Op::Mean, divisor}, {&input, 1}, {&bytes, 1}, data.count());
}

}  // namespace tutti::detail
