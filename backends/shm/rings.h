#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <tutti/backend.h>

#include "backends/shm/doorbell.h"
#include "backends/shm/segment.h"

namespace tutti::detail {

/// Byte streams through a ring buffer for each sender, receiver and lane. Only the sender writes a
/// ring's `written` and only the receiver its `read`, each after its copy, so there is no lock.
/// Each side looks at the other's counter only when it has used up what it last saw there.
///
/// The rings into a rank share a fixed budget, so a group's memory grows linearly. In a large group
/// that would leave a small `send` too little room to return before its receive. So there the rings
/// for messages keep their size, and take memory only once they are used.
class Rings : public Backend {
 public:
  /// How much of each rank's part of the segment they take, from its start.
  static std::size_t bytes_per_rank(int size);
  /// And how much at its sparse end.
  static std::size_t sparse_bytes_per_rank(int size);

  Rings(std::shared_ptr<Segment> segment, int rank, int size);

  std::string name() const override { return "shm"; }
  std::size_t send(int peer, Lane lane, std::span<const std::byte> bytes) override;
  std::size_t receive(int peer, Lane lane, std::span<std::byte> bytes) override;
  void wait(std::chrono::nanoseconds limit) override { doorbell_.wait(limit); }

  Doorbell& doorbell() { return doorbell_; }

 private:
  struct Ring;
  /// One side of a ring. Positions count bytes from the beginning of time.
  struct End {
    Ring* ring = nullptr;
    std::span<std::byte> bytes;
    bool is_reserved = true;
    std::uint64_t position = 0;
    /// How far it may go, as of its last look at the other side.
    std::uint64_t limit = 0;
  };

  static std::span<std::byte> next_piece(const End& end, std::size_t wanted);

  std::shared_ptr<Segment> segment_;
  Doorbell doorbell_;
  std::vector<End> writers_;
  std::vector<End> readers_;
};

}  // namespace tutti::detail
