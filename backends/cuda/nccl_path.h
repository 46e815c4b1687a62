#pragma once

#include <memory>

#include "core/comm/job.h"
#include "core/transport/device_path.h"

namespace tutti::detail {

struct NcclOptions {
  Device device;
  bool reproducible = false;
  bool check_calls = true;
};

/// NCCL's version, as it counts. Throws `ErrorKind::Unavailable` if it cannot be loaded.
int nccl_version();

/// Runs a group's calls on GPU memory through NCCL, which is not started before the first of them.
std::unique_ptr<DevicePath> make_nccl_path(Job& job, const RankMap& rank_map,
                                           const NcclOptions& options);

}  // namespace tutti::detail
