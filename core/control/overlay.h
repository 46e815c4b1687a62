#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <tutti/options.h>

#include "core/control/control_link.h"
#include "core/control/ring.h"

namespace tutti::detail {

/// Carries messages between any ranks of a job over the few control links that each one has, and
/// keeps the ranks that stay connected, whichever others leave. It has no thread and no lock, and
/// only queues frames: `ControlChannel` does the rest.
///
/// **Announcements** flood. Their origin numbers them, and each rank passes on the next one that it
/// has not heard. So every link carries all of them in an order in which no effect precedes its
/// cause. The two ends of a new link first swap what they have heard, and replay what is missing.
///
/// **Mending.** A rank keeps a link to the nearest rank before it in the ring that has not left,
/// and calls it if need be. If that one does not answer, it calls the next too: the rank may have
/// left, and the news of that may lie beyond it.
///
/// **Handing over.** Invariant: what any rank has announced is known to a rank that still passes it
/// on. So a rank that leaves goes on relaying and mending until a neighbour that stays confirms
/// that it has all this rank's news, or until nobody is left to ask. Otherwise a rank that finds a
/// peer gone could not tell a goodbye from death.
///
/// In a complete ring each origin reaches all ranks itself, and none of this is needed.
class Overlay {
 public:
  struct Neighbour {
    int rank = 0;
    ControlLink link;
    /// Whether the link carries this rank's announcements: it has had the replay, and the peer has
    /// not handed over. Until the peer has spoken, the link's end means nothing.
    bool is_subscribed = true;
    bool has_spoken = true;
    /// It is no longer watched.
    bool is_lost = false;
    Seconds silence{0};
  };

  struct Message {
    int origin = 0;
    std::string_view bytes;
  };

  /// `links` is as in `Wiring`. A rank that cannot be called for `patience` counts as lost.
  Overlay(Ring ring, std::vector<Link> links, Seconds patience);

  const Ring& ring() const { return ring_; }
  std::list<Neighbour>& neighbours() { return neighbours_; }
  void add(int peer, Link link);

  /// To all other ranks.
  void announce(std::string_view message);
  /// The same, but only `peer` gets it.
  void announce_to(int peer, std::string_view message);
  /// Along one path, so it is lost if a rank on the way leaves, and waits for one that is frozen.
  void route(int peer, std::string_view message);
  /// To the neighbours alone, present and future, and ahead of all later announcements. Only once.
  /// For a message that `fits_reserve` it needs no memory.
  void raise_alarm(std::string_view message);
  static bool fits_reserve(std::string_view message) {
    return message.size() < ControlLink::kReserveBytes;
  }

  /// Acts on a frame, and returns the message in it if that is news for this rank. Throws if the
  /// frame is malformed.
  std::optional<Message> receive(Neighbour& sender, std::string_view frame);

  /// After this rank's last announcement.
  void leave();
  bool has_handed_over() const { return has_handed_over_; }
  /// Whether a rank that could take over is there, and has yet to answer.
  bool awaits_heir() const;
  void note_goodbye(int peer);
  bool is_gone(int peer) const { return is_gone_[peer]; }
  bool has_anyone_left() const { return has_anyone_left_; }

  /// Lets time pass. Returns a rank that has been called in vain for too long, at most once each.
  std::optional<int> tick(Seconds passed);
  /// A rank to call now, if the ring needs mending.
  std::optional<int> next_to_call();
  /// Whether `next_to_call` may soon have something to say although no frame arrives.
  bool is_mending() const { return gap_.has_value(); }
  /// After a failed attempt. Returns whether the rank is still wanted.
  bool note_setback(int peer, bool has_connected);
  /// During an attempt that has connected.
  void note_unanswered(int peer);

 private:
  enum class Kind : std::uint8_t { Announcement, Routed, Alarm, Heard, Leaving, TakenOver };
  static constexpr int kEverybody = -1;

  struct Announcement {
    Seconds heard_at{0};
    int origin = 0;
    std::uint64_t number = 0;
    std::string frame;
  };
  /// A rank that this one is calling.
  struct Sought {
    Seconds since{0};
    /// The latest attempt that has ended found nobody.
    bool is_absent = false;
    /// Its host takes calls, as that of a paused rank does.
    bool is_silent = false;
  };

  void spread(int origin, std::string_view frame, const Neighbour* sender);
  void forward(int target, std::string_view frame);
  void replay(Neighbour& neighbour, const std::vector<std::uint64_t>& heard);
  void on_leaving(Neighbour& sender, bool has_told_all);
  bool is_alive(const Neighbour& neighbour) const;
  bool is_cut_off() const;
  int next_rank(WireReader& reader) const;

  const Ring ring_;
  const Seconds patience_;
  Seconds now_{0};
  std::list<Neighbour> neighbours_;

  /// For each origin, how many announcements.
  std::vector<std::uint64_t> heard_;
  /// Those that a new link may still need, in the order in which they were heard.
  std::deque<Announcement> history_;
  std::string alarm_;

  std::vector<bool> is_gone_;
  bool has_anyone_left_ = false;
  bool has_left_ = false;
  bool has_handed_over_ = false;
  /// Since when this rank has had no link to the one before it.
  std::optional<Seconds> gap_;
  std::map<int, Sought> sought_;
};

}  // namespace tutti::detail
