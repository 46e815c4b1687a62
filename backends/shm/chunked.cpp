// The path of ordinary buffers: they stream through the slots of the double buffer.
#include <algorithm>

#include "backends/shm/shm_transport.h"

namespace tutti::detail {
namespace {

constexpr std::size_t kSmallestChunk = 16 << 10;

}  // namespace

/// A pipeline of three stages. Each rank owns one slice of the data, which moves in parts, and each
/// slot has a *place* for one part of every owner. Part i of an owner's slice goes through:
///
///   round i      post     each peer copies its input into the owner's place in its own slot
///   round i + 1  combine  the owner reduces those places and its own input, and writes the result
///                         back over each of them
///   round i + 2  fetch    each peer copies the result out of its slot, and refills the place at
///                         once with part i + 2
///
/// A round does all three, for three different parts, and ends with a step of the `DoubleBuffer`.
///
/// So a place changes hands at every step: it belongs to the slot's rank while that slot is `next`,
/// and to the owner while it is `posted`. The owner's write is ordered before the fetch because the
/// owner posts after it, and the peer waits for that post. Nobody else ever touches the place.
///
/// Because the result goes back in the very place that brought the input, each of its cache lines
/// crosses between cores once each way.
///
/// The caller's output may be its input, since each part is read before its result is written.
Task ShmTransport::reduce_in_chunks(const Call& call) {
  const int rank = rank_map().rank;
  const int size = rank_map().size();
  const Slices slices(call, size);
  const std::size_t parts = slices.parts(part_bytes_);
  const auto part_of = [&](int owner, std::size_t index) {
    return slices[owner].part(index, part_bytes_);
  };
  const auto place_in = [&](DoubleBuffer::Slot& slot, int owner) {
    return slot.data() + owner * part_bytes_;
  };
  const std::byte* input = call.input_bytes().data();
  std::byte* output = call.output_bytes().data();

  for (std::size_t index = 0; index < parts + 2; ++index) {
    // Fetch and post. Past the last part, the extents are empty.
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      std::byte* place = place_in(slots_.next(), peer);
      const Extent done =
          index >= 2 && call.gives_all_to(rank) ? part_of(peer, index - 2) : Extent{};
      const Extent next = part_of(peer, index);
      copy_bytes(output + done.offset, place, done.size);
      copy_bytes(place, input + next.offset, next.size);
    }
    // The last round only reads this rank's own slot, which needs no further step.
    if (index > parts) break;
    if (index > 0) {  // Combine.
      const Extent mine = part_of(rank, index - 1);
      targets_.clear();
      if (std::byte* own = result_of(call, rank, mine)) targets_.push_back(own);
      for (int peer = 0; peer < size; ++peer) {
        std::byte* place = place_in(slots_.posted(peer), rank);
        sources_[peer] = peer == rank ? input + mine.offset : place;
        if (peer != rank && call.gives_all_to(peer)) targets_.push_back(place);
      }
      reduce(call.reduction(), sources_, targets_, mine.size / size_of(call.dtype));
    }
    // A reduce-scatter has nothing to fetch, and so needs no last step: it has only read the peers'
    // slots, which stay as they are until this rank posts again.
    if (index == parts && call.kind == CollectiveKind::ReduceScatter) break;
    co_await step();
  }
}

/// Broadcast and all-gather, one chunk in each step: a rank posts its block once, however many read
/// it, and copies it to its own output while it waits for the others.
Task ShmTransport::share_in_chunks(const Call& call) {
  const int rank = rank_map().rank;
  const int size = rank_map().size();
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
    copy_bytes(slots_.next().data(), mine.data(), mine.size());
    slots_.post();
    copy_bytes(blocks[rank].part(index, chunk).of(call.output_bytes()).data(), mine.data(),
               mine.size());
    co_await until([this] { return slots_.have_all_posted(); });
    for (int peer = 0; peer < size; ++peer) {
      const std::span<std::byte> theirs = blocks[peer].part(index, chunk).of(call.output_bytes());
      if (peer != rank) copy_bytes(theirs.data(), slots_.posted(peer).data(), theirs.size());
    }
  }
}

}  // namespace tutti::detail
