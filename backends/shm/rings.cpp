#include "backends/shm/rings.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/transport/lanes.h"

namespace tutti::detail {
namespace {

/// Processors fetch cache lines in pairs.
constexpr std::size_t kApart = 128;

std::size_t ring_capacity(int size) {
  return std::clamp<std::size_t>(std::bit_floor((std::size_t{512} << 10) / size), 8 << 10,
                                 256 << 10);
}

}  // namespace

/// Its bytes follow it.
struct Rings::Ring {
  alignas(kApart) std::atomic<std::uint64_t> written;
  alignas(kApart) std::atomic<std::uint64_t> read;
};

std::size_t Rings::bytes_per_rank(int size) {
  return kApart + (size - 1) * kLanes * (sizeof(Ring) + ring_capacity(size));
}

Rings::Rings(std::shared_ptr<Segment> segment, int rank, int size)
    : segment_(std::move(segment)),
      capacity_(ring_capacity(size)),
      doorbell_(segment_->part(0)),
      writers_(size * kLanes),
      readers_(size * kLanes) {
  const auto ring = [&](int from, int to, int lane) {
    const std::size_t index = (from - (from > to ? 1 : 0)) * kLanes + lane;
    return reinterpret_cast<Ring*>(segment_->part(to) + kApart +
                                   index * (sizeof(Ring) + capacity_));
  };
  for (int peer = 0; peer < size; ++peer) {
    for (int lane = 0; lane < kLanes && peer != rank; ++lane) {
      writers_[peer * kLanes + lane].ring = ring(rank, peer, lane);
      readers_[peer * kLanes + lane].ring = ring(peer, rank, lane);
    }
  }
}

/// At most a quarter of the ring, so that both sides copy at the same time.
std::span<std::byte> Rings::next_piece(const End& end, std::size_t wanted) const {
  const std::size_t offset = end.position & (capacity_ - 1);
  return {
      reinterpret_cast<std::byte*>(end.ring + 1) + offset,
      std::min<std::size_t>({wanted, end.limit - end.position, capacity_ - offset, capacity_ / 4})};
}

std::size_t Rings::send(int peer, Lane lane, std::span<const std::byte> bytes) {
  End& end = writers_[stream_index(peer, lane)];
  if (end.position == end.limit) end.limit = end.ring->read.load() + capacity_;
  const std::span<std::byte> piece = next_piece(end, bytes.size());
  if (piece.empty()) return 0;
  std::memcpy(piece.data(), bytes.data(), piece.size());
  end.ring->written.store(end.position += piece.size());
  doorbell_.ring();
  return piece.size();
}

std::size_t Rings::receive(int peer, Lane lane, std::span<std::byte> bytes) {
  End& end = readers_[stream_index(peer, lane)];
  if (end.position == end.limit) end.limit = end.ring->written.load();
  const std::span<std::byte> piece = next_piece(end, bytes.size());
  if (piece.empty()) return 0;
  std::memcpy(bytes.data(), piece.data(), piece.size());
  end.ring->read.store(end.position += piece.size());
  doorbell_.ring();
  return piece.size();
}

}  // namespace tutti::detail
