#pragma once

#include <algorithm>
#include <cstddef>

#include "core/base/arithmetic.h"
#include "core/transport/call.h"

namespace tutti::detail {

struct Extent {
  std::size_t offset = 0;
  std::size_t size = 0;

  /// Its `index`-th part of `part_size` bytes; short or empty towards the end.
  Extent part(std::size_t index, std::size_t part_size) const {
    const std::size_t skipped = std::min(size, index * part_size);
    return {offset + skipped, std::min(part_size, size - skipped)};
  }
  template <class Byte>
  std::span<Byte> of(std::span<Byte> bytes) const {
    return bytes.subspan(offset, size);
  }
};

/// Deals a buffer out to its owners, one contiguous slice each.
class Slices {
 public:
  /// Slices of whole cache lines, so that owners do not write to the same one.
  Slices(std::size_t bytes, int owners)
      : whole_{0, bytes}, slice_bytes_(round_up(divide_up(bytes, owners), kCacheLine)) {}

  /// The slices of a reduction's input that each rank combines.
  Slices(const Call& call, int ranks) : Slices(call.input.size_bytes(), ranks) {
    if (call.kind == CollectiveKind::ReduceScatter) slice_bytes_ = call.output.size_bytes();
  }

  Extent operator[](int owner) const { return whole_.part(owner, slice_bytes_); }
  /// How many parts of `part_size` bytes the longest slice has.
  std::size_t parts(std::size_t part_size) const { return divide_up(slice_bytes_, part_size); }

 private:
  Extent whole_;
  std::size_t slice_bytes_;
};

/// Where each rank's block lies in a buffer: by `counts`, or else in `ranks` equal blocks.
inline std::vector<Extent> blocks_of(ConstView buffer, std::span<const std::size_t> counts,
                                     int ranks) {
  std::vector<Extent> blocks(ranks);
  std::size_t offset = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::size_t count = counts.empty() ? buffer.count() / ranks : counts[rank];
    blocks[rank] = {offset, count * size_of(buffer.dtype())};
    offset += blocks[rank].size;
  }
  return blocks;
}

/// Where a rank keeps the result for `part` of its own slice; null if it keeps none.
inline std::byte* result_of(const Call& call, int rank, Extent part) {
  if (call.kind == CollectiveKind::Reduce && rank != call.root) return nullptr;
  const bool is_scattered = call.kind == CollectiveKind::ReduceScatter;
  return call.output_bytes().data() +
         (part.offset - (is_scattered ? rank * call.output.size_bytes() : 0));
}

}  // namespace tutti::detail
