// Moving whole messages over a backend's byte streams.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <tutti/backend.h>

namespace tutti::detail {

/// One lane of a backend, among some or all of its ranks.
class Streams {
 public:
  /// `peers` lists the backend's ranks that take part; this one is `peers[rank]`.
  Streams(Backend& backend, Lane lane, int rank, std::vector<int> peers)
      : backend_(backend), lane_(lane), rank_(rank), peers_(std::move(peers)) {}

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(peers_.size()); }
  /// Grows whenever bytes move.
  std::uint64_t moves() const { return moves_; }

  /// These move what the backend takes and cut it off `bytes`. True once nothing is left.
  bool send(int peer, std::span<const std::byte>& bytes) {
    return bytes.empty() || advance(bytes, backend_.send(peers_[peer], lane_, bytes));
  }
  bool receive(int peer, std::span<std::byte>& bytes) {
    return bytes.empty() || advance(bytes, backend_.receive(peers_[peer], lane_, bytes));
  }

 private:
  template <class Byte>
  bool advance(std::span<Byte>& bytes, std::size_t moved) {
    moves_ += moved;
    bytes = bytes.subspan(moved);
    return bytes.empty();
  }

  Backend& backend_;
  Lane lane_;
  int rank_;
  std::vector<int> peers_;
  std::uint64_t moves_ = 0;
};

/// At most one message to and one from each peer, all moving at once.
class Round {
 public:
  explicit Round(Streams& streams) : to(streams.size()), from(streams.size()), streams_(streams) {}

  std::vector<std::span<const std::byte>> to;
  std::vector<std::span<std::byte>> from;

  /// True once all have moved. The entries for this rank itself are ignored.
  bool advance() {
    bool is_done = true;
    const int size = streams_.size();
    // Each rank starts with its neighbour, so that they do not all turn to the same peer.
    for (int step = 1; step < size; ++step) {
      const int next = (streams_.rank() + step) % size;
      const int previous = (streams_.rank() + size - step) % size;
      is_done &= streams_.send(next, to[next]);
      is_done &= streams_.receive(previous, from[previous]);
    }
    return is_done;
  }

 private:
  Streams& streams_;
};

}  // namespace tutti::detail
