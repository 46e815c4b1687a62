#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "backends/cuda/nccl_ticket.h"
#include "core/control/control_plane.h"

namespace tutti::detail {

/// Gives each of a job's calls its place in the order in which this rank launches NCCL's kernels.
///
/// A kernel waits for its peers and may hold up all later ones, so the ranks' orders must fit
/// together without a cycle. Collectives keep the order in which they are made, which is the
/// program's duty. Messages cannot: two ranks may each send before they receive, or leave a receive
/// pending across a collective. So a message has no place until both its calls are made, and then
/// its two ends choose one together:
///
/// 1. The sender offers it over the host's transport, where the receiver checks it.
/// 2. One end *leads*. If that is the sender, the receiver tells it `Ready`.
/// 3. The leader *reserves* the end of its order, and sends `Ask`. It places nothing meanwhile.
/// 4. The other end, once it has no reservation of its own, places the message and answers `Go`.
///    Then the leader places it too.
///
/// Either end says `Stage` instead, and the data takes the host's transport, if a collective that
/// it has placed is not known to be placed on all ranks. A peer might make that collective only
/// after the message. The same holds if the group has no NCCL communicator and needs a third rank
/// to start one.
///
/// Why that is safe: date a message by step 4, and a collective by its last rank's placing. All
/// that precedes a message on either end has an earlier date, and all that follows it a later one.
/// Reservations cannot wait for each other in a ring, since leaders come first in one order of all
/// ranks. And they wait for no program, since the control channel's thread takes these steps.
///
/// Any thread may call it.
class LaunchOrder {
 public:
  /// The job's one, which its groups share. All must drop it before the control plane goes.
  static std::shared_ptr<LaunchOrder> of(ControlPlane& control);

  explicit LaunchOrder(ControlPlane& control);
  LaunchOrder(const LaunchOrder&) = delete;
  LaunchOrder& operator=(const LaunchOrder&) = delete;
  ~LaunchOrder();

  /// Both set the ticket's route, now or later. A rank must not tell its peers of a collective
  /// before that.
  void add_collective(const std::shared_ptr<Ticket>& ticket);
  /// A send comes here before its offer, and a receive after it.
  void add_message(const std::shared_ptr<Ticket>& ticket);

 private:
  enum class Note : std::uint8_t { Ready, Ask, Go, Stage };
  /// The peer, the group, and whether this rank sends. Each has one message at a time.
  using Key = Notes::Subject;

  struct Message {
    std::shared_ptr<Ticket> ticket;
    /// A note may come twice.
    bool has_had_turn = false;
  };

  void on_note(WireReader& reader);

  // These need `mutex_` held.
  void advance();
  bool may_place(const Key& key);
  void place(const std::shared_ptr<Ticket>& ticket);
  void decide(const Key& key, Note verdict);
  void tell(const Key& key, Note note);

  Notes& notes_;

  std::mutex mutex_;
  std::map<Key, Message> messages_;
  std::optional<Key> reserved_for_;
  // What waits for the reservation to end.
  std::deque<Key> to_answer_;
  std::deque<std::shared_ptr<Ticket>> collectives_;
  std::deque<Key> to_ask_;
  /// Holds every placed collective that is not agreed.
  std::deque<std::weak_ptr<Ticket>> placed_;
};

}  // namespace tutti::detail
