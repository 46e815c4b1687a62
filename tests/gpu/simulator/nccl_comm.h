// libnccl, between processes, through mailboxes in shared memory. As with the real one, a call
// whose peer is lost or makes another call never ends, and sums are not in the order of the ranks.
// A card runs its NCCL kernels one at a time, in the order of their launches.
#pragma once

#include <atomic>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include <nccl.h>

#include "tests/gpu/simulator/machine.h"

namespace tutti::simulator {

inline constexpr int kMostRanks = 8;

/// Carries one rank's messages to another, one at a time.
struct Fifo {
  std::atomic<std::uint64_t> posted, taken;
  std::size_t label, bytes;
  char data[std::size_t{1} << 28];
};

/// Mostly untouched, and so taking no memory.
struct Network {
  std::atomic<std::size_t> places[kMostRanks];  // As `place_of` gives; 0 until the rank joins.
  Fifo fifos[kMostRanks][kMostRanks];
};

/// One message of a call. Its ends must agree on the label and the length.
struct Transfer {
  Fifo* fifo;
  std::uint64_t number;
  std::size_t label, bytes;
  const void* source;  // Null when receiving.
  void* target;

  bool advance() const {
    if (source && fifo->posted == number && fifo->taken == number) {
      fifo->label = label;
      fifo->bytes = bytes;
      std::memcpy(fifo->data, source, bytes);
      ++fifo->posted;
    }
    if (!source && fifo->posted > number && fifo->taken == number && fifo->label == label &&
        fifo->bytes == bytes) {
      std::memcpy(target, fifo->data, bytes);
      ++fifo->taken;
    }
    return fifo->taken > number;
  }
};

/// The calls of one group, which make progress together.
struct Launch {
  ncclComm_t comm = nullptr;
  CUstream stream = nullptr;
  std::vector<Transfer> transfers;
  std::vector<std::function<void()>> afterwards;
};

/// Every communicator that this process has made.
extern std::deque<ncclComm>& communicators;

/// Takes the lock, and checks that this thread may use `comm`.
std::unique_lock<std::mutex> enter(ncclComm_t comm);
/// The calls of this thread that are yet to be launched.
Launch& open_group();
/// Under the lock. Hands those calls on, unless the program's group is still open.
ncclResult_t end_call();

}  // namespace tutti::simulator

struct ncclComm {
  tutti::simulator::Network* network;
  int rank, size, card;
  bool is_blocking;
  ncclResult_t state = ncclInProgress;
  enum { Joining, Open, Finalizing, Gone } stage = Joining;
  std::uint64_t sent[tutti::simulator::kMostRanks] = {},
                received[tutti::simulator::kMostRanks] = {};
  /// A non-blocking call reaches its stream only after it has been polled for.
  tutti::simulator::Launch unlaunched = {};
  int polls_to_launch = 0;
  int launches = 0;
  tutti::simulator::Point last = {};
  /// The thread that has calls of this communicator in an open group.
  std::thread::id caller = {};
};
