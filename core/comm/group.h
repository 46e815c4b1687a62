#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "core/comm/job.h"
#include "core/comm/pending.h"

namespace tutti::detail {

/// What stands behind a `Communicator`: the queues of pending calls, and the loop that drives them.
///
/// The driver is whoever holds `driver_`: the caller while it waits, a caller that waits in
/// another group, or the progress thread.
class Group {
 public:
  /// Collective.
  static std::shared_ptr<Group> create(std::shared_ptr<Job> job, RankMap rank_map);

  const RankMap& rank_map() const { return counters_->rank_map; }
  const JobInfo& info() const { return info_; }
  /// Throw if the group is closed or the job has failed.
  const std::shared_ptr<Job>& job();
  const Connection& connection();
  /// Differs from call to call, and not from rank to rank.
  std::uint64_t collectives_made() const { return made_[CallCounters::kCollectives]; }

  void run(const Call& call);
  void start(Pending& pending);
  void wait(Pending& pending);
  bool test(Pending& pending);
  /// Drives the queues once, if nobody else does. True if a call got further.
  bool try_advance();
  /// Whether this thread may drive the queues while it waits in another group.
  bool accepts_help() const;
  /// From now on, only a wait in this very group drives its queues.
  void halt();

  /// Fails the job, and gives up this group's pending calls.
  void abort(const Error& error);
  /// In a `catch` block: aborts because of what went wrong in `activity`, and throws the failure.
  [[noreturn]] void abort_with_current_exception(const std::string& activity);
  void close(const Call& barrier, const Communicator& handle);
  bool is_inherited() const { return process_.is_inherited(); }

 private:
  struct Queue {
    Pending* first = nullptr;
    Pending* last = nullptr;
  };

  Group(std::shared_ptr<Job> job, RankMap rank_map);
  ~Group();
  bool is_world() const { return rank_map().id == 0; }
  void connect();
  void release(const char* how) noexcept;

  void check_usable();
  void check_all_received(const CallOptions& options);
  void number(Pending& pending);
  void conclude(Pending& pending);
  std::unique_lock<std::mutex> take_over();
  void run_progress_thread();
  bool has_thread_work() const { return !is_halted_ && (has_submitted_ || has_work_); }

  // These are for the driver.
  void enqueue(Pending& pending);
  void drain_inbox();
  bool advance();
  void advance(Queue& queue);
  void drive_until_done(Pending& pending);
  void sleep(std::chrono::nanoseconds limit);
  void watch_peers();
  void fail_calls();

  const ProcessMark process_;
  const int exceptions_at_birth_ = std::uncaught_exceptions();
  std::shared_ptr<Job> job_;  ///< Null once closed.
  const std::shared_ptr<CallCounters> counters_;
  JobInfo info_;
  Connection connection_;
  std::shared_ptr<Tracer> tracer_;
  std::vector<std::uint64_t> made_;  ///< Calls so far, for each queue.

  std::mutex driver_;
  std::vector<Queue> queues_;
  std::vector<Queue*> busy_queues_;
  std::uint64_t calls_completed_ = 0;
  std::atomic<std::uint64_t> moves_ = 0;
  std::optional<Stopwatch> grace_;
  std::optional<Error> failure_;

  /// Async calls wait here for the driver, so that making one never waits for it.
  std::mutex inbox_mutex_;
  std::vector<Pending*> inbox_;
  std::atomic<bool> has_submitted_ = false;
  std::atomic<bool> has_work_ = false;
  std::atomic<bool> caller_drives_ = false;
  std::atomic<bool> thread_drives_ = false;
  std::atomic<std::thread::id> only_driver_;
  std::atomic<bool> is_halted_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::condition_variable work_arrived_;
  std::thread progress_thread_;
};

/// Opens the public handles to the library.
struct Access {
  static Communicator communicator(std::shared_ptr<Group> group) {
    return Communicator(std::move(group));
  }
  static const std::shared_ptr<Group>& group(const Communicator& communicator);
  static Work work(std::unique_ptr<Pending> pending) {
    Work work;
    work.pending_ = std::move(pending);
    return work;
  }
};

}  // namespace tutti::detail
