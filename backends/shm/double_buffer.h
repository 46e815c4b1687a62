#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "backends/shm/doorbell.h"
#include "backends/shm/segment.h"
#include "core/base/arithmetic.h"
#include "core/transport/call_header.h"

namespace tutti::detail {

/// Two slots of shared memory for each rank, through which the ranks of a host move in lockstep. In
/// each *step* a rank fills `next()`, calls `post()`, waits until `have_all_posted()`, and may then
/// use each peer's `posted(peer)`, until it fills `next()` again. It leaves its own posted slot
/// alone: reading that would pull its cache lines back from the peers.
///
/// Invariant: no rank is more than one step ahead of another, since it posts step s + 1 only after
/// it has seen all post step s.
///
/// Steps alternate between the two slots, so step s + 1 overwrites step s - 1. That is safe: a rank
/// that fills it has seen all peers post step s, and each of them was done with step s - 1 by then.
///
/// A pair of ranks needs only two slots in all, which they trade: a rank's `next()` is what its
/// peer has just posted. Nobody else uses that slot, and its lines are in this rank's cache
/// already, so each line crosses between the cores once in a step instead of twice. A rank of a
/// pair *must* leave its posted slot alone, since the peer may be refilling it.
///
/// A slot's `step` is the only synchronisation. Storing it publishes all that its rank has written
/// before, in any slot. It is sequentially consistent, because the `Doorbell` needs that.
class DoubleBuffer {
 public:
  /// A tiny message shares a cache line with its flag, and so costs one transfer between cores.
  struct Slot {
    std::atomic<std::uint64_t> step;
    CallHeader header;

    /// For steps that have no header.
    std::byte* data() { return reinterpret_cast<std::byte*>(this) + kHeadBytes; }
  };

  static std::size_t bytes_per_rank(std::size_t capacity, int size) {
    return (size == 2 ? 1 : 2) * (kHeadBytes + capacity);
  }

  /// It lies at `offset` in each part of `segment`.
  DoubleBuffer(const Segment& segment, std::size_t offset, std::size_t capacity, int rank, int size,
               Doorbell& doorbell)
      : segment_(segment),
        offset_(offset),
        stride_(kHeadBytes + capacity),
        rank_(rank),
        size_(size),
        doorbell_(doorbell) {}

  Slot& next() const { return slot(rank_, step_ + 1); }

  void post() {
    next().step.store(step_ + 1);
    ++step_;
    arrived_ = 0;
    doorbell_.ring();
  }

  bool have_all_posted() {
    while (arrived_ < size_ && (arrived_ == rank_ || posted(arrived_).step.load() == step_))
      ++arrived_;
    return arrived_ == size_;
  }

  Slot& posted(int rank) const { return slot(rank, step_); }
  std::uint64_t moves() const { return step_ * (size_ + 1) + arrived_; }

 private:
  static constexpr std::size_t kHeadBytes = 2 * kCacheLine;

  Slot& slot(int rank, std::uint64_t step) const {
    const int turn = static_cast<int>(step % 2);
    std::byte* start =
        size_ == 2 ? segment_.part(rank ^ turn) : segment_.part(rank) + turn * stride_;
    return *reinterpret_cast<Slot*>(start + offset_);
  }

  const Segment& segment_;
  std::size_t offset_;
  std::size_t stride_;
  int rank_;
  int size_;
  Doorbell& doorbell_;
  std::uint64_t step_ = 0;
  int arrived_ = 0;
};

}  // namespace tutti::detail
