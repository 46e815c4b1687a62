#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <tutti/options.h>

#include "core/base/descriptor.h"
#include "core/base/wire.h"

namespace tutti::detail {

/// A socket to each other rank of the job, apart from the data's path. Its thread delivers
/// messages and sends heartbeats, so that it can tell a frozen rank from a busy one.
class ControlChannel {
 public:
  /// Called on the channel's thread.
  struct Listener {
    std::function<void(int peer, std::string_view message)> on_message;
    /// At most once for each peer. `cause` completes the sentence "rank 3 ...".
    std::function<void(int peer, const std::string& cause)> on_loss;
  };

  /// `sockets` has an entry for each rank, an empty one for this rank.
  ControlChannel(std::vector<Descriptor> sockets, Seconds heartbeat_timeout, Listener listener);
  /// Gives queued messages a second to leave.
  ~ControlChannel();

  /// Never blocks, on any thread. A message to a lost peer is dropped.
  void send(int peer, std::string_view message);

 private:
  struct Peer {
    Descriptor socket;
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

  std::vector<Peer> peers_;
  Seconds heartbeat_timeout_;
  Listener listener_;
  Descriptor wake_up_;
  std::mutex mutex_;  ///< Guards `is_stopping_`, and each peer's `unsent` and `is_lost`.
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::detail
