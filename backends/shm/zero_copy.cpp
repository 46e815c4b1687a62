// The path of `allocate`d buffers: ranks read and write each other's memory directly.
//
// 1. Each rank's call header says where its buffer lies. Once that is posted, the buffer is
//    *exposed*.
// 2. A rank that has all headers knows that all inputs are complete. It reduces its own slice of
//    all buffers, or copies the blocks that it wants. Slices are disjoint, so no two ranks write
//    to the same byte.
// 3. One more step tells each rank that its peers are done with its buffer, and the call returns.
//
// If the job fails in between, a peer may still be writing. `abort` then swaps the exposed pages
// for private ones.
#include <algorithm>
#include <cstring>

#include "backends/shm/shm_transport.h"

namespace tutti::detail {
namespace {

/// Long enough for the prefetcher to hide a far core's latency; a tile's sums stay in the
/// first-level cache.
constexpr std::size_t kUpdateTile = 4096;

}  // namespace

void ShmTransport::expose(Role role, ConstView view) {
  places_[role] = {};
  exposed_[role] = {};
  const auto start = reinterpret_cast<std::uintptr_t>(view.data());
  for (const Allocation& allocation : allocations_) {
    const std::size_t size = allocation.own_part.size();
    const std::size_t offset = start - reinterpret_cast<std::uintptr_t>(allocation.own_part.data());
    if (offset >= size || view.size_bytes() > size - offset) continue;
    std::shared_ptr<Segment> segment = allocation.segment.lock();
    if (!segment) continue;  // The address has been freed and reused.
    exposed_[role] = {std::move(segment), allocation.own_part.subspan(offset, view.size_bytes())};
    places_[role] = {allocation.number, offset};
    return;
  }
}

ShmTransport::Place ShmTransport::place_of(int rank, Role role) const {
  Place place;
  std::memcpy(&place, headers_[rank]->payload().data() + role * sizeof place, sizeof place);
  return place;
}

bool ShmTransport::is_any_exposed() const {
  for (int rank = 0; rank < rank_map().size(); ++rank) {
    if (place_of(rank, kInput).allocation != 0) return true;
  }
  return false;
}

/// True, on all ranks alike, if all their views lie in the same allocation.
bool ShmTransport::find_peers(Role role) {
  if (!exposed_[role].segment) return false;
  peer_views_[role].clear();
  for (int rank = 0; rank < rank_map().size(); ++rank) {
    const Place place = place_of(rank, role);
    if (place.allocation != places_[role].allocation) return false;
    peer_views_[role].push_back(exposed_[role].segment->part(rank) + place.offset);
  }
  return true;
}

Task ShmTransport::work_in_place(const Call& call) {
  if (call.update != nullptr && find_peers(kWeights)) {
    update_in_place(call);
  } else if (call.reduces()) {
    reduce_in_place(call);
  } else {
    collect(call, rank_map().rank, peer_views_[kInput]);
  }
  co_await step();  // Until then, a peer may still be using this rank's buffer.
  exposed_ = {};
}

/// Combines this rank's slice of all buffers, and writes it to each rank that wants it.
void ShmTransport::reduce_in_place(const Call& call) {
  const int rank = rank_map().rank;
  const Extent mine = Slices(call, rank_map().size())[rank];
  targets_.clear();
  if (std::byte* own = result_of(call, rank, mine)) targets_.push_back(own);
  for (int peer = 0; peer < rank_map().size(); ++peer) {
    std::byte* slice = peer_views_[kInput][peer] + mine.offset;
    sources_[peer] = slice;
    if (peer != rank && call.gives_all_to(peer)) targets_.push_back(slice);
  }
  reduce(call.reduction(), sources_, targets_, mine.size / size_of(call.dtype));
}

void ShmTransport::update_in_place(const Call& call) {
  const int rank = rank_map().rank;
  const std::size_t begin = rank * call.count;
  const std::vector<std::byte*>& weights = peer_views_[kWeights];
  alignas(kCacheLine) std::array<float, kUpdateTile> gradients;
  auto* tile = reinterpret_cast<std::byte*>(gradients.data());

  for (std::size_t first = begin; first < begin + call.count; first += kUpdateTile) {
    const std::size_t count = std::min(kUpdateTile, begin + call.count - first);
    const std::size_t offset = first * sizeof(float);
    for (int peer = 0; peer < rank_map().size(); ++peer)
      sources_[peer] = peer_views_[kInput][peer] + offset;
    reduce(call.reduction(), sources_, {&tile, 1}, count);
    call.update->tile(first, {gradients.data(), count});
    for (std::byte* copy : weights)
      copy_bytes(copy + offset, weights[rank] + offset, count * sizeof(float));
  }
  call.update->is_done = true;
}

}  // namespace tutti::detail
