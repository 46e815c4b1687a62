#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <tutti/error.h>

#include "core/control/control_channel.h"
#include "core/transport/call.h"
#include "core/transport/rank_map.h"

namespace tutti::detail {

/// How far this rank has got in a group, counted in calls. Other threads may read it.
struct CallCounters {
  explicit CallCounters(RankMap group)
      : rank_map(std::move(group)), completed(1 + 2 * rank_map.members.size()) {}

  /// Calls of one queue run in order: the collectives, and each peer's sends and receives.
  static constexpr int kCollectives = 0;
  static int sends_to(int peer) { return 1 + 2 * peer; }
  static int receives_from(int peer) { return 2 + 2 * peer; }
  static int queue_of(const Call& call) {
    if (!call.is_message()) return kCollectives;
    return call.purpose == Purpose::Send ? sends_to(call.root) : receives_from(call.root);
  }

  const RankMap rank_map;
  std::atomic<std::uint64_t> entered_collectives = 0;
  std::vector<std::atomic<std::uint64_t>> completed;  ///< For each queue.
};

/// What this rank knows of the others, kept up over the control channel: who has left, and the
/// job's first failure. All methods may be called on any thread.
class TUTTI_INTERNAL Monitor {
 public:
  struct Answer {
    std::uint64_t entered_collectives = 0;
    /// The call in which that rank has been stuck for a while, if any.
    std::string stuck_in;
    /// If that call blocks it in this group: how many collectives, or sends to it, the asker must
    /// have made before it can go on. And how many sends to the asker it has made.
    std::uint64_t needed_collectives = 0;
    std::uint64_t needed_sends = 0;
    std::uint64_t sends_made = 0;
  };

  /// A call in which this rank has waited for a while.
  struct Stuck {
    std::string description;
    std::uint64_t group = 0;
    int queue = 0;
    std::uint64_t sequence = 0;
    /// The calls made so far, for each queue. Empty if the caller only polls, and may make more.
    std::vector<std::uint64_t> made = {};
  };

  Monitor(int rank, std::vector<Descriptor> sockets, Seconds heartbeat_timeout);
  ~Monitor();

  bool has_failed() const { return has_failed_.load(std::memory_order_acquire); }
  bool has_left() const { return has_left_.load(std::memory_order_relaxed); }
  /// Valid once `has_failed()`.
  const Error& failure() const { return *failure_; }
  /// Fails the job on all ranks, unless it has failed already.
  void fail(const Error& error);

  void enter(std::shared_ptr<const CallCounters> counters);
  /// Tells the group how far this rank got. `how` completes the sentence "rank 3 ...".
  void leave(std::uint64_t group, const std::string& how);
  /// Fails the job if a rank has left without doing its part of `call`.
  void check_departures(const RankMap& rank_map, const Call& call);

  /// For setting things up. Blocks, and throws the job's failure if a rank is lost or late.
  std::vector<std::string> all_gather(const RankMap& rank_map, const std::string& mine,
                                      Seconds timeout);

  /// Asks each member where it is, and gives it a moment to answer. This rank's entry is empty.
  std::vector<std::optional<Answer>> ask(const RankMap& rank_map);
  void set_stuck(Stuck stuck);

  /// Acts on a message from the control channel; throws if it is malformed.
  void handle(int peer, std::string_view message);

  /// Leaves all groups of all jobs. It runs at exit, so that `std::exit` does not look like death.
  static void leave_all_jobs();
  static bool has_any_job_failed();

 private:
  using Key = std::pair<std::uint64_t, int>;  ///< A group, and a rank of the job.
  struct Departure {
    std::uint64_t collectives = 0;
    std::uint64_t sends = 0;  ///< To this rank.
    std::uint64_t receives = 0;
    std::string how;
  };

  void say_goodbye();
  // These need `mutex_` held.
  void record_failure(const Error& error);
  Answer answer_to(int asker, std::uint64_t group) const;
  void warn_of_lost_messages(const CallCounters& counters) const;
  void announce_departure(const CallCounters& counters, const std::string& how);
  void send_to_others(const std::vector<int>& members, const std::string& message);

  const int rank_;
  const ProcessMark process_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> has_failed_ = false;
  std::optional<Error> failure_;
  std::atomic<bool> has_left_ = false;
  std::atomic<bool> has_departures_ = false;
  std::map<std::uint64_t, std::shared_ptr<const CallCounters>> groups_;
  std::map<Key, Departure> departures_;
  std::map<Key, std::deque<std::string>> contributions_;
  std::map<Key, Answer> answers_;
  std::vector<bool> has_said_goodbye_;  ///< For each rank of the job.
  Stuck stuck_;
  ControlChannel channel_;  ///< Last, since its thread uses the rest.
};

}  // namespace tutti::detail
