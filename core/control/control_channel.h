#pragma once

#include <poll.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <tutti/options.h>

#include "core/base/stopwatch.h"
#include "core/control/overlay.h"
#include "core/control/wiring.h"

namespace tutti::detail {

/// The first byte of a control message, which says who on the other side reads the rest.
enum class Topic : std::uint8_t {
  Failure,
  Departure,
  Goodbye,
  Contribution,
  Question,
  Answer,
  Gathered,
  Note,
};

/// A way to every other rank of the job, apart from the data's path. Its one thread runs the
/// `Overlay`, opens links, and sends heartbeats, so that it can tell a frozen neighbour from a busy
/// one.
///
/// Any thread may send, holding any lock: the channel calls its listener with no lock held.
class ControlChannel {
 public:
  /// Called on the channel's thread.
  struct Listener {
    std::function<void(int origin, std::string_view message)> on_message;
    /// `cause` completes the sentence "rank 3 ...".
    std::function<void(int peer, std::string_view cause)> on_loss;
    /// In a `catch` block. Messages may have been lost. It must not throw.
    std::function<void()> on_exception;
    /// For every line but `Line::kControl`.
    LinkSource::Handler data_lines;
  };

  ControlChannel(Wiring wiring, Seconds heartbeat_timeout);

  void start(Listener listener);
  /// Drops what is still queued. The listener is not called afterwards.
  void stop();

  int rank() const { return overlay_.ring().rank(); }
  int size() const { return overlay_.ring().size(); }
  /// Whether messages go straight to their ranks, and no links are opened any more.
  bool is_complete() const { return overlay_.ring().is_complete(); }
  /// How long a rank may fail to take a call. By then, a frozen one has been named as such.
  Seconds patience() const { return patience_; }

  // These are as in `Overlay`, and never block.
  void announce(std::string_view message);
  void announce_to(int peer, std::string_view message);
  void route(int peer, std::string_view message);
  void raise_alarm(std::string_view message);
  void leave();
  void note_goodbye(int peer);
  bool has_handed_over();
  bool awaits_heir();
  bool has_anyone_left();

  /// As in `LinkSource`. Not if the channel is complete.
  void call(Line line, int peers_number);

  /// Whether the peer is a neighbour that has closed its link, or has been silent for too long.
  bool is_lost(int peer);
  /// Whether this rank has given any up for its silence.
  bool has_met_silence() const { return has_met_silence_; }
  /// Whether a message has yet to reach the host of a neighbour that still listens.
  bool has_undelivered();

  /// How long the channel has run, less the time for which this process was suspended. The thread
  /// keeps this clock going, so unlike a `Stopwatch` it may be read rarely.
  Seconds time_awake();

 private:
  using Neighbour = Overlay::Neighbour;

  void run();
  void await_traffic(Seconds limit);
  /// False once the link has ended.
  bool read(Neighbour& sender);
  void check_pulses(Seconds passed, bool beats);
  void lose(Neighbour& neighbour, std::string_view cause);
  LinkSource::Handler make_handler();
  /// Lets `change` queue frames under the lock, and sends them.
  template <class Change>
  void send(Change change);
  /// Needs `mutex_` held. True if the sockets have taken everything.
  bool flush();

  const Seconds heartbeat_timeout_;
  const Seconds beat_interval_;
  const Seconds patience_;
  Listener listener_;
  Descriptor wake_up_;
  std::atomic<bool> has_met_silence_ = false;

  // The thread's.
  std::unique_ptr<LinkSource> source_;
  LinkSource::Handler handler_;
  std::vector<pollfd> watched_;

  /// Guards what follows. Only the thread adds and removes neighbours, and receives from them.
  std::mutex mutex_;
  Overlay overlay_;
  std::vector<bool> is_lost_;
  std::vector<std::pair<Line, int>> calls_to_make_;
  Stopwatch awake_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::detail
