#pragma once

#include <poll.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <tutti/options.h>

#include "core/base/link.h"
#include "core/base/stopwatch.h"
#include "core/base/wire.h"

namespace tutti::detail {

/// The first byte of a control message, which says who on the other side reads the rest.
enum class Topic : std::uint8_t { Failure, Departure, Goodbye, SetUp, Question, Answer };

/// A link to each other rank of the job, apart from the data's path. Its thread delivers messages,
/// in each sender's order, and sends heartbeats, so that it can tell a frozen rank from a busy one.
///
/// Any thread may send, holding any lock: the channel calls its listener with no lock held.
class ControlChannel {
 public:
  /// Called on the channel's thread.
  struct Listener {
    std::function<void(int peer, std::string_view message)> on_message;
    /// At most once for each peer. `cause` completes the sentence "rank 3 ...".
    std::function<void(int peer, std::string_view cause)> on_loss;
    /// Messages may have been lost. It must not throw.
    std::function<void()> on_out_of_memory;
  };

  /// `links` has an entry for each rank, an empty one for this rank.
  ControlChannel(int rank, std::vector<Link> links, Seconds heartbeat_timeout);

  void start(Listener listener);
  /// Drops what is still queued. The listener is not called afterwards.
  void stop();

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(peers_.size()); }

  /// These never block. A message to a lost peer, or to this rank itself, is dropped.
  void send(int peer, std::string_view message);
  void send(std::span<const int> peers, std::string_view message);
  void send_to_all(std::string_view message);
  /// For one message of up to `kReserveBytes` in the channel's life. It needs no memory.
  void send_to_all_from_reserve(std::string_view message) noexcept;
  static constexpr std::size_t kReserveBytes = 256;

  /// Whether the peer has closed its link, or has been silent for too long.
  bool is_lost(int peer);
  /// Whether a message has yet to reach the peer's host.
  bool has_undelivered(int peer);

  /// How long the channel has run, less the time for which this process was suspended. The thread
  /// keeps this clock going, so unlike a `Stopwatch` it may be read rarely.
  Seconds time_awake();

 private:
  struct Peer {
    Link link;
    bool is_lost = false;
    std::string unsent;
    FrameBuffer received;
    Seconds silence{0};
  };

  void run();
  void await_traffic(Seconds limit);
  void check_pulses(Seconds passed, bool beats);
  void read(int peer);
  void lose(int peer, std::string_view cause);
  void queue(Peer& peer, std::string_view message);
  static void flush(Peer& peer);

  const int rank_;
  std::vector<Peer> peers_;
  std::vector<pollfd> watched_;
  const Seconds heartbeat_timeout_;
  const Seconds beat_interval_;
  Listener listener_;
  Descriptor wake_up_;
  std::mutex mutex_;  ///< Guards the next two, and each peer's `unsent` and `is_lost`.
  Stopwatch awake_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::detail
