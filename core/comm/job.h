#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <tutti/comm.h>

#include "core/control/monitor.h"
#include "core/transport/device_path.h"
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
  bool sums_in_tree_order = true;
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
class Job {
 public:
  Job(JobSettings settings, int rank, std::vector<Descriptor> sockets, Seconds heartbeat_timeout)
      : settings_(std::move(settings)), monitor_(rank, std::move(sockets), heartbeat_timeout) {}

  const JobSettings& settings() const { return settings_; }
  Monitor& monitor() { return monitor_; }
  /// Null unless the job is traced.
  std::shared_ptr<Tracer>& tracer() { return tracer_; }

  /// The set-up channel of a group. It must not outlive the job.
  AllGather all_gather_in(const RankMap& rank_map);

 private:
  JobSettings settings_;
  Monitor monitor_;
  std::shared_ptr<Tracer> tracer_;
};

}  // namespace tutti::detail
