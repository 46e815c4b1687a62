#include "backends/shm/rings.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/transport/lanes.h"

namespace tutti::detail {
namespace {

/// Processors fetch cache lines in pairs.
constexpr std::size_t kApart = 128;

constexpr std::size_t kSmallestMessageRing = 8 << 10;

std::size_t ring_capacity(int size) {
  return std::clamp<std::size_t>(std::bit_floor((std::size_t{512} << 10) / size), kApart,
                                 256 << 10);
}

bool has_sparse_rings(int size) { return ring_capacity(size) < kSmallestMessageRing; }

}  // namespace

struct Rings::Ring {
  alignas(kApart) std::atomic<std::uint64_t> written;
  alignas(kApart) std::atomic<std::uint64_t> read;
};

// A part holds the doorbell, and then for each sender the counters and the bytes of both lanes.
std::size_t Rings::bytes_per_rank(int size) {
  const int dense_lanes = has_sparse_rings(size) ? 1 : kLanes;
  return kApart + (size - 1) * (kLanes * sizeof(Ring) + dense_lanes * ring_capacity(size));
}

std::size_t Rings::sparse_bytes_per_rank(int size) {
  return has_sparse_rings(size) ? (size - 1) * kSmallestMessageRing : 0;
}

Rings::Rings(std::shared_ptr<Segment> segment, int rank, int size)
    : segment_(std::move(segment)),
      doorbell_(segment_->part(0)),
      writers_(size * kLanes),
      readers_(size * kLanes) {
  const std::size_t capacity = ring_capacity(size);
  const auto end_of = [&](int from, int to, Lane lane) {
    const std::size_t sender = from - (from > to ? 1 : 0);
    std::byte* start =
        segment_->part(to) + kApart + sender * ((bytes_per_rank(size) - kApart) / (size - 1));
    if (lane == Lane::PointToPoint) start += sizeof(Ring) + capacity;
    End end{reinterpret_cast<Ring*>(start), {start + sizeof(Ring), capacity}};
    if (lane == Lane::PointToPoint && has_sparse_rings(size)) {
      end.bytes = {segment_->part(to + 1) - (sender + 1) * kSmallestMessageRing,
                   kSmallestMessageRing};
      end.is_reserved = false;
    }
    return end;
  };
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    for (const Lane lane : {Lane::Collective, Lane::PointToPoint}) {
      writers_[stream_index(peer, lane)] = end_of(rank, peer, lane);
      readers_[stream_index(peer, lane)] = end_of(peer, rank, lane);
    }
  }
}

/// At most a quarter of the ring, so that both sides copy at the same time.
std::span<std::byte> Rings::next_piece(const End& end, std::size_t wanted) {
  const std::size_t capacity = end.bytes.size();
  const std::size_t offset = end.position & (capacity - 1);
  return end.bytes.subspan(offset, std::min<std::size_t>({wanted, end.limit - end.position,
                                                          capacity - offset, capacity / 4}));
}

std::size_t Rings::send(int peer, Lane lane, std::span<const std::byte> bytes) {
  End& end = writers_[stream_index(peer, lane)];
  if (!end.is_reserved) {
    segment_->reserve(end.bytes);
    end.is_reserved = true;
  }
  if (end.position == end.limit) end.limit = end.ring->read.load() + end.bytes.size();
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
