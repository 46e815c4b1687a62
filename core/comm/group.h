#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/comm/job.h"
#include "core/comm/pending.h"
#include "core/comm/progress_engine.h"
#include "core/comm/tenure.h"
#include "core/comm/turns.h"

namespace tutti::detail {

/// What stands behind a `Communicator`: it connects the group, numbers its calls, hands them to its
/// `ProgressEngine`, and closes it.
///
/// It has no lock. One thread at a time makes the calls of each queue, which `Turns` checks, and
/// `close` needs the group to itself. Other threads may `wait` for or `test` calls, and `abort`.
class Group {
 public:
  /// Collective.
  static std::shared_ptr<Group> create(std::shared_ptr<Job> job, RankMap rank_map);

  const RankMap& rank_map() const { return counters_->rank_map; }
  const JobInfo& info() const { return info_; }
  /// Throw if the group is closed or the job has failed.
  const std::shared_ptr<Job>& job();
  const Connection& connection();
  Tenure& tenure() { return tenure_; }
  /// As in core/training/virtual_ranks.h.
  const std::shared_ptr<int>& default_virtual_ranks() const { return default_virtual_ranks_; }
  /// Differs from call to call, and not from rank to rank.
  std::uint64_t collectives_made() const { return counters_->made[CallCounters::kCollectives]; }

  /// `run` and `start` take their own. This is for a call that has more to do around them.
  Turns::Turn take_turn(const Call& call);
  void run(const Call& call);
  void start(Pending& pending);
  /// False if the call still runs after `limit`.
  bool wait(Pending& pending, std::optional<Seconds> limit = {});
  bool test(Pending& pending);
  void on_done(Pending& pending, std::function<void(const Error*)> callback);

  /// Fails the job, and gives up this group's pending calls.
  void abort(const Error& error);
  /// Fails this rank's pending and later calls, and tells nobody. It is for receives whose messages
  /// may never come, in a group that is about to be left.
  void cancel(const Error& reason);
  /// In a `catch` block: aborts because of what went wrong in `call`, and throws the failure.
  [[noreturn]] void abort_with_current_exception(const Call& call);
  void close(const Call& barrier, const Communicator& handle);
  bool is_closed() const { return !job_; }
  /// Ends the job for the sake of its next generation, and closes the group. True if this rank has
  /// given up another for its silence.
  bool retire();
  bool is_inherited() const { return process_.is_inherited(); }

 private:
  Group(std::shared_ptr<Job> job, RankMap rank_map);
  ~Group();
  bool is_world() const { return rank_map().id == 0; }
  void connect();
  void release(std::string_view how, std::string_view cause = {}) noexcept;

  void check_usable();
  [[noreturn]] void throw_failure();
  void check_all_received(const CallOptions& options);
  void prepare_for_async(const Call& call, bool in_background);
  void number(Pending& pending);
  void conclude(Pending& pending);

  const ProcessMark process_;
  const int exceptions_at_birth_ = std::uncaught_exceptions();
  std::shared_ptr<Job> job_;  ///< Null once closed.
  const std::shared_ptr<CallCounters> counters_;
  Turns turns_{job_, *counters_};
  JobInfo info_;
  const std::shared_ptr<int> default_virtual_ranks_ =
      std::make_shared<int>(info_.min_ranks > 0 ? info_.full_size : 0);
  Tenure tenure_;
  Connection connection_;
  std::optional<ProgressEngine> engine_;  ///< Set once connected.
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
  /// Unlike `Work::test`, it neither advances the call nor lets its timeout run.
  static bool is_running(const Work& work) { return work.pending_ && work.pending_->is_running(); }
};

}  // namespace tutti::detail
