// What the world of an elastic job has beyond any other group.
#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include <tutti/comm.h>

#include "core/base/internal.h"
#include "core/comm/pending.h"

namespace tutti::detail {

/// A process's way from one generation of its job to the next.
class Succession {
 public:
  virtual ~Succession() = default;

  /// Any thread may call these two. `note_call` says that a collective of the world has completed.
  virtual bool has_newcomers() const = 0;
  virtual void note_call() = 0;
  /// The world of the next generation, even if that has fewer ranks than the job needs.
  virtual Communicator next(bool has_met_silence) = 0;
  /// This process leaves at its own wish. `do_all`: so do the others, which ends the job.
  virtual void withdraw(bool do_all) = 0;
};

/// One generation, as a rank sees it. Each collective's header carries `News`, a set of flags, so
/// all ranks learn of an event in the same call, and need no extra one. It does nothing before
/// `begin`.
class Tenure {
 public:
  /// Every collective carries this, unless it has no header.
  static constexpr News kAnyCall = 1;
  static constexpr News kNewcomers = 2;
  static constexpr News kLeaver = 4;
  static constexpr News kCopyIsDue = 8;

  void begin(std::shared_ptr<Succession> succession) { succession_ = std::move(succession); }
  void end() { succession_.reset(); }
  /// Null before `begin` and after `end`.
  const std::shared_ptr<Succession>& succession() const { return succession_; }

  /// What this rank says in the collectives from now on.
  void announce(News news) { announced_ = news; }
  /// What any rank has said in those that have completed since `forget`.
  News heard() const { return heard_; }
  void forget() { heard_ = 0; }

  void on_start(Pending& pending) const {
    if (!succession_ || pending.call.is_message()) return;
    pending.call.news = announced_ | kAnyCall | (succession_->has_newcomers() ? kNewcomers : 0);
    pending.call.heard = &pending.heard;
  }
  void on_completion(Pending& pending) {
    if (pending.heard == 0 || !succession_) return;
    heard_ |= std::exchange(pending.heard, 0);
    succession_->note_call();
  }

  /// The paths to which checkpoints have been saved since the last snapshot.
  std::set<std::string> saved_paths;

 private:
  std::shared_ptr<Succession> succession_;
  News announced_ = 0;
  std::atomic<News> heard_ = 0;
};

/// `Communicator::regroup`, but the result may have fewer ranks than the job needs.
Communicator next_generation(const Communicator& world, const CallOptions& options);
/// What `regroup` throws then. `outcome` is a sentence on what has become of the job's state.
Error too_few_ranks(const Communicator& world, std::string_view outcome = {});
/// As `Job::note_shards`.
TUTTI_INTERNAL void note_shards(const Communicator& group);

}  // namespace tutti::detail
