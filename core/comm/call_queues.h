#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/base/stopwatch.h"
#include "core/comm/job.h"
#include "core/comm/pending.h"

namespace tutti::detail {

/// A group's calls in flight, in the queues of `CallCounters`. The first call of each queue runs,
/// and every receive that selects by tag.
///
/// It has no lock: only the `ProgressEngine`'s driver may use it. Whatever goes wrong in here fails
/// the job and does not throw, since the driver may be a thread with no caller to throw to.
class CallQueues {
 public:
  CallQueues(Job& job, const Connection& connection, CallCounters& counters);

  bool is_empty() const { return busy_.empty(); }
  /// The last call of some queue.
  Pending& any_last() const { return *busy_.front()->last; }
  /// A running call that holds up one with a callback, or is that one. Null if there is none.
  const Call* holdup_of_callback() const;
  bool has_device_calls() const;
  /// Completes a small blocking collective without a queue, if its peers come while it spins. If
  /// not, the call must be pushed next. It is for the caller itself, and so may throw.
  bool run_at_once(Pending& pending);
  void push(Pending& pending);

  /// Polls each running call, and starts those whose turn comes. True if any got further.
  bool advance();
  /// For when nothing moves. Fails the job if a call waits for a rank that has left, and the calls
  /// once the job has failed and their grace has passed.
  void watch_peers();
  /// Sleeps until a call may get further, at most for `limit`.
  void sleep(std::chrono::nanoseconds limit);
  /// The job has failed: makes the backends let go of the callers' memory, and then fails every
  /// call. Calls that are pushed later fail at the next `advance`.
  void fail_calls();
  /// The same for a job that is sound, and stays so for the other ranks.
  void cancel_calls(const Error& reason);

  /// Changes whenever a call gets further. Any thread may read it.
  std::uint64_t moves() const { return moves_.load(std::memory_order_relaxed); }
  /// Any thread may read it, once it has seen a call fail. It outlasts the job.
  const Error& failure() const { return *failure_; }

 private:
  struct Queue {
    Pending* first = nullptr;
    Pending* last = nullptr;
  };

  bool is_selecting(const Queue& queue) const;
  void advance(Queue& queue);
  bool poll(Pending& pending);
  void count_completion(const Call& call);
  void finish(Pending& pending, Pending::State state);
  /// Gives how many of the other ranks have left with nothing more to deliver.
  int close_drained_peers();
  void check_departures(const Call& call);

  Job& job_;
  const Connection& connection_;
  CallCounters& counters_;
  std::vector<Queue> queues_;
  std::vector<Queue*> busy_;
  std::uint64_t calls_completed_ = 0;
  std::atomic<std::uint64_t> moves_ = 0;
  /// How long nothing has moved since the job failed.
  std::optional<Stopwatch> grace_;
  std::shared_ptr<const Error> failure_;
};

}  // namespace tutti::detail
