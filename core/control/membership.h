#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/control/call_counters.h"
#include "core/control/control_channel.h"
#include "core/control/job_failure.h"

namespace tutti::detail {

/// A group's id, and a rank of the job.
using GroupMember = std::pair<std::uint64_t, int>;

/// Who is still there. A rank that leaves a group announces a *departure*, with the number of calls
/// that it has completed, so that a waiting peer knows whether it waits in vain. A rank that leaves
/// the job also says *goodbye*; a link that closes without one means death.
///
/// Any thread may call it.
class Membership {
 public:
  Membership(ControlChannel& channel, JobFailure& failure, ErrorKind departure)
      : channel_(channel),
        failure_(failure),
        departure_(departure),
        has_said_goodbye_(channel.size()) {}

  /// The kind of error for a rank that has left while it was needed.
  ErrorKind departure_kind() const { return departure_; }

  // This rank.
  void enter(std::shared_ptr<const CallCounters> counters);
  /// `how` completes the sentence "rank 3 ...". `cause` is the error that makes it leave, if known.
  void leave(std::uint64_t group, std::string_view how, std::string_view cause) noexcept;
  /// Leaves the remaining groups, and says goodbye.
  void leave_job() noexcept;
  bool has_left_job() const { return has_left_job_.load(std::memory_order_relaxed); }
  /// Null unless this rank is in that group.
  std::shared_ptr<const CallCounters> counters_of(std::uint64_t group) const;

  // Its peers, as ranks of the job.
  bool has_said_goodbye(int peer) const;
  /// The first of `peers` that has left that group, or the job.
  std::optional<int> first_departed(std::uint64_t group, const std::vector<int>& peers) const;
  bool has_departures() const { return has_departures_.load(std::memory_order_relaxed); }
  /// Whether `peer` has left that group, having sent this rank no more than `arrived` messages.
  bool has_sent_all(std::uint64_t group, int peer, std::uint64_t arrived) const;
  /// Fails the job if a rank has left without doing its part of `call`. For `receive_any`, that is
  /// each rank that has left.
  void check_departures(const RankMap& rank_map, const Call& call);

  // From the channel.
  void on_departure(int peer, WireReader& message);
  void on_goodbye(int peer);
  void on_loss(int peer, std::string_view cause);

 private:
  struct Departure {
    std::uint64_t collectives = 0;
    std::uint64_t sends = 0;  ///< To this rank.
    std::uint64_t receives = 0;
    std::string how;  ///< Any cause follows on a new line.
  };

  // These need `mutex_` held.
  void announce_departure(const CallCounters& counters, std::string_view how);
  void warn_of_lost_messages(const CallCounters& counters) const;

  ControlChannel& channel_;
  JobFailure& failure_;
  const ErrorKind departure_;
  std::atomic<bool> has_left_job_ = false;
  /// Spares waiting callers the lock while everybody is there.
  std::atomic<bool> has_departures_ = false;

  mutable std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<const CallCounters>> groups_;
  std::map<GroupMember, Departure> departures_;
  std::vector<bool> has_said_goodbye_;
};

}  // namespace tutti::detail
