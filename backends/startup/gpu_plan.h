#pragma once

#include <memory>
#include <string>

#include <tutti/comm.h>

#include "backends/bootstrap/launcher.h"
#include "backends/bootstrap/settings.h"
#include "core/comm/job.h"

namespace tutti::detail {

/// Which GPU each rank of a job takes, and how calls on GPU memory travel. All ranks decide alike.
class GpuPlan {
 public:
  /// Collective. Fills in each rank's device. Throws on all ranks if one lacks what was asked for.
  GpuPlan(const Settings& settings, const InitOptions& options, const Launch& launch, JobInfo& info,
          const AllGather& all_gather);

  /// Gives a new group's connection its way for GPU memory.
  void complete(Connection& connection, Job& job, const RankMap& rank_map) const;

 private:
  std::string backend_;
  bool reproducible_;
  bool check_calls_;
  Device device_;
  bool uses_nccl_ = false;
  /// Why "auto" does without NCCL.
  std::string notice_;
};

}  // namespace tutti::detail
