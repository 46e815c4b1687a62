// The path of ordinary buffers: they stream through the slots of the double buffer.
#include <algorithm>
#include <cstring>

#include "backends/shm/shm_transport.h"
#include "core/base/cpu.h"
#include "core/base/prefetch.h"

namespace tutti::detail {
namespace {

constexpr std::size_t kSmallestChunk = 16 << 10;

/// Copies `place` to `out` and refills it from `in`. Doing both line by line keeps reads from
/// memory and from the other core in flight together.
void empty_and_refill(std::byte* place, std::span<std::byte> out, std::span<const std::byte> in) {
  const std::size_t both = std::min(out.size(), in.size()) / kCacheLine * kCacheLine;
  vectorised([place, both, to = out.data(), from = in.data()] {
    for (std::size_t at = 0; at < both; at += kCacheLine) {
      const std::size_t ahead = std::min(at + kPrefetchDistance, both - kCacheLine);
      prefetch_to_write(place + ahead, kCacheLine);
      prefetch(from + ahead, kCacheLine);
      std::memcpy(to + at, place + at, kCacheLine);
      std::memcpy(place + at, from + at, kCacheLine);
    }
  });
  copy_bytes(out.data() + both, place + both, out.size() - both);
  copy_bytes(place + both, in.data() + both, in.size() - both);
}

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
/// With `has_posted`, round 0 went with the call headers.
///
/// So a place changes hands at every step: it belongs to the slot's rank while that slot is `next`,
/// and to the owner while it is `posted`. The owner's write is ordered before the fetch because the
/// owner posts after it, and the peer waits for that post. Nobody else ever touches the place.
///
/// Because the result goes back in the very place that brought the input, each of its cache lines
/// crosses between cores once each way.
///
/// The caller's output may be its input, since each part is read before its result is written.
Task ShmTransport::reduce_in_chunks(const Call& call, bool has_posted) {
  const std::size_t parts = Slices(call, rank_map().size()).parts(part_bytes_);
  for (std::size_t round = has_posted ? 1 : 0; round <= parts; ++round) {
    fetch_and_post(call, round);
    if (round > 0) combine(call, round);
    // A reduce-scatter has nothing to fetch, and so needs no last step: it has only read the peers'
    // slots, which stay as they are until this rank posts again.
    if (round == parts && call.kind == CollectiveKind::ReduceScatter) co_return;
    co_await step();
  }
  fetch_and_post(call, parts + 1);  // It only reads this rank's own slot, which needs no step.
}

void ShmTransport::fetch_and_post(const Call& call, std::size_t round) {
  const int rank = rank_map().rank;
  const Slices slices(call, rank_map().size());
  const bool fetches = round >= 2 && call.gives_all_to(rank);
  for (int owner = 0; owner < rank_map().size(); ++owner) {
    if (owner == rank) continue;
    // Past the last part, the extents are empty.
    const Extent done = fetches ? slices[owner].part(round - 2, part_bytes_) : Extent{};
    const Extent next = slices[owner].part(round, part_bytes_);
    empty_and_refill(slots_.next().data() + owner * part_bytes_, done.of(call.output_bytes()),
                     next.of(call.input_bytes()));
  }
}

void ShmTransport::combine(const Call& call, std::size_t round) {
  const int rank = rank_map().rank;
  const Extent mine = Slices(call, rank_map().size())[rank].part(round - 1, part_bytes_);
  targets_.clear();
  if (std::byte* own = result_of(call, rank, mine)) targets_.push_back(own);
  sources_[rank] = call.input_bytes().data() + mine.offset;
  for (int peer = 0; peer < rank_map().size(); ++peer) {
    if (peer == rank) continue;
    std::byte* place = slots_.posted(peer).data() + rank * part_bytes_;
    sources_[peer] = place;
    if (call.gives_all_to(peer)) targets_.push_back(place);
  }
  reduce(call.reduction(), sources_, targets_, mine.size / size_of(call.dtype));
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
