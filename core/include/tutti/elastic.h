// Training that goes on when ranks are lost, and takes in new ones.
#pragma once

#include <functional>
#include <string>

#include <tutti/checkpoint.h>
#include <tutti/comm.h>
#include <tutti/export.h>

namespace tutti {

namespace detail {
class ElasticLoop;
}  // namespace detail

/// Options of `run_elastic`.
struct ElasticOptions {
  /// Where the state is saved if the job has too few ranks to go on. Sharded state needs it: after
  /// a loss, the job goes back to what was last saved there.
  std::string checkpoint_path = {};
  /// As in `SaveOptions`.
  bool require_finite = false;
  /// Whether no rank has all of the state. A sharded `DistributedDataParallel` says so by itself.
  bool sharded = false;
  /// Is asked at each `commit`, until it says that this rank wants to leave the job.
  std::function<bool()> wants_to_leave = {};
};

/// What `run_elastic` hands to its body. In a job that is not elastic, it does nothing.
class TUTTI_API Elastic {
 public:
  /// The communicator of this run of the body.
  const Communicator& world() const;

  /// Collective, and due before the first `commit`. Loads the state with which the job goes on into
  /// all that `checkpoint` lists. False if there is no such state yet: then the program starts as
  /// usual.
  bool restore(const Checkpoint& checkpoint);
  /// Collective, between steps and with no call in flight. Says that the job may go on from the
  /// present state of what `checkpoint` lists. That state is copied only at some commits, just
  /// after `prepare` has run on all ranks. If ranks come or go, it ends the body by throwing
  /// `RankLost`.
  void commit(const Checkpoint& checkpoint, const std::function<void()>& prepare = {});

 private:
  friend class detail::ElasticLoop;
  explicit Elastic(detail::ElasticLoop& loop) : loop_(&loop) {}

  detail::ElasticLoop* loop_;
};

/// Runs `body`, and then closes `world`. Whenever ranks are lost or join, `world` becomes the next
/// generation's and `body` runs again from its start, so it must make everything that holds a
/// communicator. Make no collective call between `init` and this. False if this rank has left at
/// its own wish.
TUTTI_API bool run_elastic(Communicator& world, const std::function<void(Elastic&)>& body,
                           const ElasticOptions& options = {});

}  // namespace tutti
