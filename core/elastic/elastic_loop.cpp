#include "core/elastic/elastic_loop.h"

#include <algorithm>

#include "core/agreement/share.h"
#include "core/base/fail.h"
#include "core/base/log.h"
#include "core/base/ranks.h"
#include "core/base/wire.h"
#include "core/comm/group.h"
#include "core/comm/live_engines.h"

namespace tutti {
namespace detail {
namespace {

/// The time between two snapshots, over the time that one takes.
constexpr int kSnapshotSpacing = 200;
constexpr int kMostIdleRegroupings = 3;

std::string processes_of(const Communicator& world) {
  std::string processes;
  for (const RankInfo& rank : Access::group(world)->info().ranks)
    processes += pack(rank.host_name, rank.process_id);
  return processes;
}

/// NCCL's calls return before the GPU has run them. If a loss spoils one, the next copy to the host
/// throws, which would leave a snapshot half old and half new. This throws first.
void finish_gpu_calls(Group& group) {
  for_device_paths(*group.job(), &DevicePath::flush);
  group.job();  // Throws if the job has failed meanwhile.
}

}  // namespace

ElasticLoop::ElasticLoop(Communicator& world, const ElasticOptions& options)
    : world_(world),
      options_(options),
      is_elastic_(Access::group(world)->info().min_ranks > 0),
      call_(call_for("run_elastic", {})) {}

// Generations.

bool ElasticLoop::run(const std::function<void(Elastic&)>& body) {
  if (!is_elastic_) {
    Elastic handle(*this);
    body(handle);
    world_.close();
    return true;
  }
  while (true) {
    try {
      if (run_generation(body)) return true;
      break;
    } catch (const Error& error) {
      Group& group = *Access::group(world_);
      if (error.kind() != ErrorKind::RankLost || group.is_closed()) throw;
      if (is_leaving_) {
        group.tenure().succession()->withdraw(do_all_leave_);
        group.retire();
        return false;
      }
      regroup(error);
    }
  }
  give_up();
}

bool ElasticLoop::run_generation(const std::function<void(Elastic&)>& body) {
  take_roll();
  if (!roll_.is_finished) {
    if (world_.size() < Access::group(world_)->info().min_ranks) return false;
    has_restored_ = false;
    Elastic handle(*this);
    body(handle);
    if (Access::group(world_)->is_closed()) return true;
    world_.barrier(call_);
  }
  // A rank that was lost before that barrier may have had work left, so the body would run again.
  // Past it, all work is done. The second barrier keeps each rank here until all know that.
  has_finished_ = true;
  world_.barrier(call_);
  try {
    world_.close();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::RankLost) throw;
  }
  return true;
}

void ElasticLoop::take_roll() {
  const std::vector<std::string> answers =
      world_.all_gather_strings(pack(kept_, is_file_current_, has_finished_), call_);
  roll_ = {};
  for (int rank = 0; rank < world_.size(); ++rank) {
    WireReader answer(answers[rank]);
    const auto kept = answer.next<std::int64_t>();
    if (kept > roll_.furthest) roll_ = {kept, rank, rank == 0, false, roll_.is_finished};
    roll_.are_level &= kept == roll_.furthest;
    roll_.is_file_current |= answer.next<bool>() && kept == roll_.furthest;
    roll_.is_finished |= answer.next<bool>();
  }
  if (roll_.furthest == 0 && Access::group(world_)->info().generation > 0 && world_.is_main()) {
    log(LogLevel::Warning, "no rank holds a committed state, so the job begins again.");
  }
}

void ElasticLoop::regroup(const Error& failure) {
  is_file_current_ |=
      Access::group(world_)->tenure().saved_paths.contains(options_.checkpoint_path);
  const std::string before = processes_of(world_);
  world_ = next_generation(world_, call_);
  const bool is_idle = commits_ <= most_commits_ && processes_of(world_) == before;
  most_commits_ = std::max(most_commits_, commits_);
  idle_regroupings_ = is_idle ? idle_regroupings_ + 1 : 0;
  if (idle_regroupings_ <= kMostIdleRegroupings) return;
  throw Error(
      failure.kind(),
      cause_of(failure) + "\nThe job ends, since it fails again each time that it regroups.",
      failure.ranks());
}

void ElasticLoop::give_up() {
  const std::string& path = options_.checkpoint_path;
  if (path.empty() || roll_.furthest == 0) throw too_few_ranks(world_);
  DeferredFailure failure;
  if (world_.rank() == roll_.source && !roll_.is_file_current) {
    const int generation = Access::group(world_)->info().generation;
    failure.attempt([&] { snapshot_.save(path, options_.require_finite, generation); });
  }
  try {
    failure.share(world_, without_timeout(call_));
  } catch (const Error& error) {
    throw too_few_ranks(world_, fmt::format(" Saving its state failed: {}.", cause_of(error)));
  }
  throw too_few_ranks(world_, fmt::format(" Its state is saved in {}.", path));
}

// The state.

bool ElasticLoop::is_sharded() const {
  return options_.sharded || Access::group(world_)->job()->holds_shards();
}

bool ElasticLoop::restore(const Checkpoint& checkpoint, const Contents& contents) {
  if (!is_elastic_) return false;
  if (is_sharded() && options_.checkpoint_path.empty()) {
    refuse(
        "a lost rank takes its shard with it, so an elastic job with sharded state needs a "
        "checkpoint to go back to. Give it a path for one, or do not shard.");
  }
  has_restored_ = true;
  commits_ = roll_.furthest;
  if (roll_.furthest == 0) return false;
  if (!is_sharded() && !roll_.are_level)
    snapshot_.spread(world_, roll_.source, kept_ < roll_.furthest, call_);
  kept_ = roll_.furthest;
  is_file_current_ = roll_.is_file_current;
  is_sharded() ? checkpoint.load(options_.checkpoint_path) : snapshot_.restore(contents);
  return true;
}

void ElasticLoop::commit(const Checkpoint& checkpoint, const Contents& contents,
                         const std::function<void()>& prepare) {
  if (!is_elastic_) return;
  if (!has_restored_) {
    fail(ErrorKind::InvalidState, "call restore() before commit(), or the job's state is lost.");
  }
  ++commits_;
  Tenure& tenure = Access::group(world_)->tenure();
  if (tenure.heard() == 0) world_.barrier(call_);  // No call of this step has carried news.
  const News news = tenure.heard();
  const bool do_ranks_change = (news & (Tenure::kNewcomers | Tenure::kLeaver)) != 0;
  if (kept_ == 0 || do_ranks_change || (news & Tenure::kCopyIsDue) != 0) {
    if (prepare) prepare();
    keep(checkpoint, contents);
  }
  if (do_ranks_change) change_ranks(checkpoint);
  tenure.forget();
  const bool is_copy_due = world_.is_main() && Clock::now() >= next_copy_ && !is_sharded();
  tenure.announce((wants_to_leave() ? Tenure::kLeaver : 0) |
                  (is_copy_due ? Tenure::kCopyIsDue : 0));
}

void ElasticLoop::keep(const Checkpoint& checkpoint, const Contents& contents) {
  if (is_sharded()) {
    is_file_current_ = true;
    checkpoint.save(options_.checkpoint_path, {.require_finite = options_.require_finite});
  } else {
    finish_gpu_calls(*Access::group(world_));
    is_file_current_ = false;  // Not earlier: that call may throw, and leave the old snapshot.
    const Clock::time_point start = Clock::now();
    snapshot_.take(contents, world_);
    // The lesser of the last two costs, since a copy may be held up, or have to allocate.
    const Clock::duration cost = Clock::now() - start;
    next_copy_ = start + kSnapshotSpacing * std::min(cost, std::exchange(last_cost_, cost));
  }
  Access::group(world_)->tenure().saved_paths.clear();
  kept_ = commits_;
}

bool ElasticLoop::wants_to_leave() {
  has_asked_to_leave_ =
      has_asked_to_leave_ || (options_.wants_to_leave && options_.wants_to_leave());
  return has_asked_to_leave_;
}

/// A signal to the whole job reaches its ranks within a step or so, so all are asked once more.
void ElasticLoop::change_ranks(const Checkpoint& checkpoint) {
  const std::vector<std::string> wishes = world_.all_gather_strings(pack(wants_to_leave()), call_);
  std::vector<int> leavers = all_ranks(world_.size());
  std::erase_if(leavers, [&](int rank) { return !unpack<bool>(wishes[rank]); });
  const std::string& path = options_.checkpoint_path;
  const bool do_all_leave = std::ssize(leavers) == world_.size();
  if (do_all_leave && !path.empty()) {
    if (!is_sharded()) checkpoint.save(path, {.require_finite = options_.require_finite});
    if (world_.is_main())
      log(LogLevel::Warning,
          fmt::format("all ranks have asked to leave. The state is in {}.", path));
  }
  const Error change(ErrorKind::RankLost,
                     leavers.empty()
                         ? "the job regroups to take in newcomers. Let this exception pass."
                         : fmt::format("{} asked to leave.", name_ranks(leavers)),
                     leavers);
  // Not earlier: if the calls above meet a loss, leavers regroup with the rest and ask again.
  is_leaving_ = has_asked_to_leave_;
  do_all_leave_ = do_all_leave;
  Access::group(world_)->abort(change);
  throw Error(change);
}

}  // namespace detail

const Communicator& Elastic::world() const { return loop_->world(); }

bool Elastic::restore(const Checkpoint& checkpoint) {
  return loop_->restore(checkpoint, checkpoint.contents());
}

void Elastic::commit(const Checkpoint& checkpoint, const std::function<void()>& prepare) {
  loop_->commit(checkpoint, checkpoint.contents(), prepare);
}

bool run_elastic(Communicator& world, const std::function<void(Elastic&)>& body,
                 const ElasticOptions& options) {
  return detail::ElasticLoop(world, options).run(body);
}

}  // namespace tutti
