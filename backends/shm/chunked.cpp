// The path of ordinary buffers: they stream through the board's slots.
#include <algorithm>

#include "backends/shm/shm_transport.h"

namespace tutti::detail {
namespace {

constexpr std::size_t kSmallestChunk = 16 << 10;

}  // namespace

/// In each step a rank posts the next part of every other rank's slice, and its own slice's
/// result for the part before.
Task ShmTransport::reduce_in_chunks(const Call& call) {
  const int rank = roster().rank;
  const int size = roster().size();
  const Slices slices(call, size);
  const std::size_t parts = slices.parts(part_bytes_);
  const auto part_of = [&](int owner, std::size_t index) {
    return slices[owner].part(index, part_bytes_);
  };
  const auto place_in = [&](Board::Slot& slot, int owner) {
    return slot.data() + owner * part_bytes_;
  };
  const bool shares_results = call.kind != CollectiveKind::ReduceScatter;
  const std::byte* input = call.input_bytes().data();

  for (std::size_t index = 0; index <= parts; ++index) {
    if (index > 0) {
      const Extent mine = part_of(rank, index - 1);
      for (int peer = 0; peer < size; ++peer) {
        sources_[peer] = peer == rank ? input + mine.offset : place_in(board_.posted(peer), rank);
      }
      targets_.clear();
      if (std::byte* own = result_of(call, rank, mine)) targets_.push_back(own);
      if (shares_results) targets_.push_back(place_in(board_.next(), rank));
      reduce(call.reduction(), sources_, targets_, mine.size / size_of(call.dtype));
    }
    if (index == parts && !shares_results) break;
    for (int peer = 0; peer < size; ++peer) {
      const Extent theirs = part_of(peer, index);
      if (peer != rank)
        copy_bytes(place_in(board_.next(), peer), input + theirs.offset, theirs.size);
    }
    co_await step();
    for (int peer = 0; peer < size && index > 0 && call.gives_all_to(rank); ++peer) {
      const std::span<std::byte> result = part_of(peer, index - 1).of(call.output_bytes());
      if (peer != rank)
        copy_bytes(result.data(), place_in(board_.posted(peer), peer), result.size());
    }
  }
}

/// Broadcast and all-gather: a rank posts its block once, however many read it.
Task ShmTransport::share_in_chunks(const Call& call) {
  const int rank = roster().rank;
  const int size = roster().size();
  std::vector<Extent> blocks(size);
  if (call.kind == CollectiveKind::Broadcast) {
    blocks[call.root] = {0, call.output.size_bytes()};
  } else {
    blocks = blocks_of(call.output, call.output_counts, size);
  }
  std::size_t longest = 0;
  for (const Extent& block : blocks) longest = std::max(longest, block.size);
  // Readers start once the first chunk is posted, so a short message is cut finer.
  const std::size_t chunk =
      std::min(part_bytes_ * size, round_up(std::max(longest / 4, kSmallestChunk), kCacheLine));

  for (std::size_t index = 0; index < divide_up(longest, chunk); ++index) {
    const std::span<const std::byte> mine =
        Extent{0, blocks[rank].size}.part(index, chunk).of(call.input_bytes());
    copy_bytes(board_.next().data(), mine.data(), mine.size());
    board_.post();
    copy_bytes(blocks[rank].part(index, chunk).of(call.output_bytes()).data(), mine.data(),
               mine.size());
    co_await until([this] { return board_.have_all_posted(); });
    for (int peer = 0; peer < size; ++peer) {
      const std::span<std::byte> theirs = blocks[peer].part(index, chunk).of(call.output_bytes());
      if (peer != rank) copy_bytes(theirs.data(), board_.posted(peer).data(), theirs.size());
    }
  }
}

}  // namespace tutti::detail
