// How a training loop survives its job's generations.
//
// Each rank keeps a snapshot of the state as of some commit. All take theirs at the same commits,
// and a failure can only keep some from taking the latest. After a regrouping all get the furthest,
// and repeat the steps since. With virtual ranks these give the same bits again.
//
// So a step that fails half way needs no undoing, whatever it has changed. Snapshots are spaced so
// that they take a fixed share of the time, which bounds the repeated work at a fixed multiple of
// one snapshot's cost.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <tutti/elastic.h>

#include "core/base/stopwatch.h"
#include "core/elastic/snapshot.h"

namespace tutti::detail {

/// What stands behind `run_elastic` and `Elastic`.
class ElasticLoop {
 public:
  ElasticLoop(Communicator& world, const ElasticOptions& options);

  bool run(const std::function<void(Elastic&)>& body);

  const Communicator& world() const { return world_; }
  bool restore(const Checkpoint& checkpoint, const Contents& contents);
  void commit(const Checkpoint& checkpoint, const Contents& contents,
              const std::function<void()>& prepare);

 private:
  /// What the ranks of a new generation have.
  struct Roll {
    /// The furthest commit that any has kept, or 0, and the first rank that has.
    std::int64_t furthest = 0;
    int source = 0;
    bool are_level = true;
    bool is_file_current = false;
    bool is_finished = false;
  };

  /// False if the job has too few ranks for it.
  bool run_generation(const std::function<void(Elastic&)>& body);
  void take_roll();
  void regroup(const Error& failure);
  [[noreturn]] void give_up();

  bool is_sharded() const;
  void keep(const Checkpoint& checkpoint, const Contents& contents);
  [[noreturn]] void change_ranks(const Checkpoint& checkpoint);
  bool wants_to_leave();

  Communicator& world_;
  const ElasticOptions& options_;
  const bool is_elastic_;
  const CallOptions call_;

  Snapshot snapshot_;
  /// The number of the latest commit, which falls when the job goes back, and its peak.
  std::int64_t commits_ = 0;
  std::int64_t most_commits_ = 0;
  /// The commit that the snapshot holds, or the file if the state is sharded. 0 if there is none.
  std::int64_t kept_ = 0;
  /// Whether the file at the checkpoint's path is at least as new as the snapshot.
  bool is_file_current_ = false;
  Clock::time_point next_copy_;
  Clock::duration last_cost_{0};

  Roll roll_;
  bool has_restored_ = false;
  /// Whether it knows that all ranks of a generation have come to the body's end.
  bool has_finished_ = false;
  bool has_asked_to_leave_ = false;
  bool is_leaving_ = false;
  bool do_all_leave_ = false;
  /// Regroupings in a row that came with the same processes and no new commit.
  int idle_regroupings_ = 0;
};

}  // namespace tutti::detail
