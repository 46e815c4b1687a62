#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <tutti/comm.h>

#include "core/control/control_plane.h"
#include "core/transport/device_path.h"
#include "core/transport/interruptible_backend.h"
#include "core/transport/rank_map.h"
#include "core/transport/transport.h"

namespace tutti::detail {

class Job;
class Tracer;

/// Given ranks whose `host` is any label, numbers the hosts and the ranks on each.
void number_hosts(JobInfo& info);

/// How one group's calls travel.
struct Connection {
  std::string backend;
  std::unique_ptr<Transport> transport;
  std::unique_ptr<DevicePath> device_path = {};
  // As in `GroupTraits`, for CPU memory.
  bool sums_in_tree_order = true;
  bool prefers_fused_updates = false;
  /// The backend of `transport`, if it is of this kind.
  InterruptibleBackend* interruptible = nullptr;

  /// The job has failed: the backends must let go of the callers' memory.
  void abort() const noexcept {
    if (transport) transport->abort();
    if (device_path) device_path->abort();
  }
};

struct JobSettings {
  JobInfo info;
  Seconds timeout{600};
  /// More ranks than cores: a waiting rank must give way at once.
  bool is_crowded = false;
  /// Collective. Sets up a new group's connection.
  std::function<Connection(Job&, const RankMap&)> connect;
};

/// What the groups that stem from one `init` share. A failure in one of them fails them all.
/// Any thread may use it once the world's set-up has given it its tracer.
class Job {
 public:
  Job(JobSettings settings, Wiring wiring, Seconds heartbeat_timeout)
      : settings_(std::move(settings)),
        // An elastic job goes on after `RankLost`, and must not after a program's early exit.
        control_(std::move(wiring), heartbeat_timeout,
                 settings_.info.min_ranks > 0 ? ErrorKind::Aborted : ErrorKind::RankLost) {}

  const JobSettings& settings() const { return settings_; }
  ControlPlane& control() { return control_; }
  /// Null unless the job is traced.
  Tracer* tracer() const { return tracer_.get(); }
  void set_tracer(std::shared_ptr<Tracer> tracer) { tracer_ = std::move(tracer); }

  /// Whether some state is spread over the ranks, and so is lost with any of them.
  bool holds_shards() const { return holds_shards_; }
  void note_shards() { holds_shards_ = true; }

  /// The set-up channel of a group. It must not outlive the job.
  AllGather all_gather_in(const RankMap& rank_map);

  /// In a `catch` block: fails the job because of what went wrong on this rank in `call`.
  void report_current_exception(const Call& call) noexcept;

 private:
  JobSettings settings_;
  ControlPlane control_;
  std::shared_ptr<Tracer> tracer_;
  std::atomic<bool> holds_shards_ = false;
};

}  // namespace tutti::detail
