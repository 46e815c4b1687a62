#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "core/base/link.h"
#include "core/control/membership.h"

namespace tutti::detail {

/// Keeps a rank that leaves around until its last bytes have arrived.
///
/// A send is done once the kernel has the bytes, but the kernel cannot be left to deliver them. A
/// container's network goes away with its process. And a closed socket answers any further byte,
/// such as a heartbeat, with a reset, which discards what it had yet to deliver. So the job shares
/// its backends' links, and closes each only when the peer's host has acknowledged everything.
///
/// Any thread may call it.
class Linger {
 public:
  /// A rank that leaves gives up after this long without progress, unless it awaits a paused rank.
  static constexpr Seconds kLimit{5};

  Linger(ControlChannel& channel, const JobFailure& failure, const Membership& membership)
      : channel_(channel), failure_(failure), membership_(membership) {}

  /// Takes a backend's link to a rank of the job.
  std::shared_ptr<const Link> share(int peer, Link link);
  /// After a backend's end: closes its links. One whose peer is slow to read stays open, so that
  /// the end of a group does not wait for that peer.
  void close_unused();
  /// After the goodbye: waits until it and all data have arrived, and the overlay has handed over.
  /// Only the first call does.
  void wait();

 private:
  struct DataLink {
    int peer = 0;
    std::shared_ptr<const Link> link;

    bool is_unused() const { return link.use_count() == 1; }
  };

  bool is_listening(int peer) const;
  std::size_t bytes_due(const DataLink& data) const;
  bool try_close_unused();
  std::size_t all_bytes_due();
  bool may_heir_be_paused(Seconds waited) const;
  bool are_messages_due(Seconds waited) const;

  ControlChannel& channel_;
  const JobFailure& failure_;
  const Membership& membership_;
  std::atomic<bool> has_waited_ = false;

  std::mutex mutex_;
  std::vector<DataLink> links_;
};

}  // namespace tutti::detail
