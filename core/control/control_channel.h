#pragma once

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
    std::function<void(int peer, const std::string& cause)> on_loss;
  };

  /// `links` has an entry for each rank, an empty one for this rank.
  ControlChannel(int rank, std::vector<Link> links, Seconds heartbeat_timeout);

  void start(Listener listener);
  /// Gives queued messages a second to leave. The listener is not called afterwards.
  void stop();

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(peers_.size()); }

  /// These never block. A message to a lost peer, or to this rank itself, is dropped.
  void send(int peer, std::string_view message);
  void send(std::span<const int> peers, std::string_view message);
  void send_to_all(std::string_view message);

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
  void read(int peer);
  void lose(int peer, const std::string& cause);
  static void flush(Peer& peer);

  const int rank_;
  std::vector<Peer> peers_;
  Seconds heartbeat_timeout_;
  Listener listener_;
  Descriptor wake_up_;
  std::mutex mutex_;  ///< Guards `is_stopping_`, and each peer's `unsent` and `is_lost`.
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::detail
